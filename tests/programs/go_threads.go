// "run" starts ten children. "block" keeps 32 goroutines in syscalls, so that Go must start threads for them.
package main

import (
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

//go:noinline
func run() {
	if err := exec.Command("true").Run(); err != nil {
		panic(err)
	}
	syscall.Getppid()
}

//go:noinline
func block() {
	time.Sleep(20 * time.Millisecond)
	for i := 0; i < 20; i++ {
		syscall.Nanosleep(&syscall.Timespec{Nsec: 2000000}, nil)
		syscall.Getppid()
	}
}

func main() {
	var all sync.WaitGroup
	for i := 0; i < 10 && os.Args[1] == "run"; i++ {
		run()
	}
	for i := 0; i < 32 && os.Args[1] == "block"; i++ {
		all.Add(1)
		go func() { block(); all.Done() }()
	}
	all.Wait()
}
