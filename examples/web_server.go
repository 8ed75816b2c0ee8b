// A web server with two routes. It sends itself 40 requests, and then ends.
package main

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"os"
)

func main() {
	journal, err := os.CreateTemp("", "journal")
	check(err)
	defer os.Remove(journal.Name())
	http.HandleFunc("/ping", func(w http.ResponseWriter, r *http.Request) {
		io.WriteString(w, "pong\n")
	})
	http.HandleFunc("/save", func(w http.ResponseWriter, r *http.Request) {
		journal.WriteString("saved\n")
		journal.Sync()
	})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)
	var server http.Server
	go server.Serve(listener)
	for round := 0; round < 10; round++ {
		for _, path := range []string{"/save", "/ping", "/ping", "/ping"} {
			get("http://" + listener.Addr().String() + path)
		}
	}
	check(server.Shutdown(context.Background()))
}

func get(url string) {
	reply, err := http.Get(url)
	check(err)
	defer reply.Body.Close()
	io.Copy(io.Discard, reply.Body)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
