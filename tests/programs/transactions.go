// Transactions from begin to commit, in the shape that the argument names. Each has three getppid calls.
package main

import (
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

//go:noinline
func begin(fails bool) {
	syscall.Getppid()
	if fails {
		panic("no transaction")
	}
}

//go:noinline
func commit() { syscall.Getppid() }

// The stack is moved on the way down.
//
//go:noinline
func work(depth int) byte {
	var room [1024]byte
	if depth > 0 {
		return work(depth-1) + room[depth]
	}
	time.Sleep(time.Millisecond)
	syscall.Getppid()
	return 0
}

func recovered() {
	defer func() { recover() }()
	begin(true)
}

var shapes = map[string]func(){
	"plain":     func() { begin(false); work(100); commit(); syscall.Getuid() },
	"recovered": func() { recovered(); work(100); commit(); syscall.Getuid() },
	"returns":   func() { begin(false); work(100); work(0) },
	"goexit":    func() { begin(false); work(100); work(0); runtime.Goexit() },
}

func together(task func()) {
	var group sync.WaitGroup
	for i := 0; i < 10; i++ {
		group.Add(1)
		go func() { defer group.Done(); task() }()
	}
	group.Wait()
}

//go:noinline
func serve(arrived *sync.WaitGroup, request chan bool) {
	arrived.Done()
	<-request
	begin(false)
	work(100)
	work(0)
}

// Ten goroutines wait within serve, until a line comes.
func server() {
	var arrived sync.WaitGroup
	request := make(chan bool)
	arrived.Add(10)
	go func() { arrived.Wait(); fmt.Println("ready"); fmt.Scanln(); close(request) }()
	together(func() { serve(&arrived, request); syscall.Getuid() })
	fmt.Println("done")
	fmt.Scanln()
}

func main() {
	if os.Args[1] == "server" {
		server()
		return
	}
	for round := 0; round < 4; round++ {
		together(shapes[os.Args[1]])
		// These take over the records of the goroutines that have ended.
		together(func() { syscall.Getuid(); commit() })
	}
}
