// A method is left by a return, by a panic and by Goexit; another recovers by itself.
package main

import (
	"fmt"
	"runtime"
	"syscall"
)

type Server struct {
	name string
	port int
}

//go:noinline
func (s *Server) Get(key string, mode int) {
	defer syscall.Getppid()
	syscall.Getppid()
	if mode == 1 {
		panic(key)
	} else if mode == 2 {
		runtime.Goexit()
	}
}

//go:noinline
func guarded(s *Server, mode int) {
	defer func() { recover() }()
	s.Get([]string{"zero", "one", "two"}[mode], mode)
}

func main() {
	for n := 0; n < 9; n++ {
		done := make(chan bool)
		go func() {
			defer close(done)
			guarded(&Server{"edge", 80}, n%3)
			syscall.Getuid()
		}()
		<-done
	}
	fmt.Println("done")
}
