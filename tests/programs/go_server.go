// Serves the folder "site" to as many clients as its argument says, on the listening socket that is its input.
package main

import (
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
)

// It never asks for a client too many, since whether that came before the exit would be a matter of timing.
type countedListener struct {
	net.Listener
	left int
}

func (listener *countedListener) Accept() (net.Conn, error) {
	if listener.left == 0 {
		select {}
	}
	listener.left--
	return listener.Listener.Accept()
}

// net/http reads on in the background, unless the handler ends first. So this waits until that read has met the end.
func serveFile(writer http.ResponseWriter, request *http.Request) {
	<-request.Context().Done()
	http.ServeFile(writer, request, "site"+request.URL.Path)
}

func main() {
	clients, _ := strconv.Atoi(os.Args[1])
	listener, err := net.FileListener(os.Stdin)
	if err != nil {
		panic(err)
	}
	var unserved sync.WaitGroup
	unserved.Add(clients)
	server := http.Server{Handler: http.HandlerFunc(serveFile)}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			unserved.Done()
		}
	}
	go server.Serve(&countedListener{listener, clients})
	unserved.Wait()
}
