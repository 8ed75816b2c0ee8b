// Each function but the last has goroutines or a child do its marked syscalls.
package main

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

func wait(work func()) {
	done := make(chan bool)
	go func() { work(); done <- true }()
	<-done
}

//go:noinline
func byGoroutines() {
	wait(func() { wait(func() { syscall.Getppid() }) })
}

//go:noinline
func byChild() {
	exec.Command(os.Args[0], "child").Run()
}

// The collector starts goroutines and threads of the runtime's own.
//
//go:noinline
func alone() {
	runtime.GC()
	syscall.Getppid()
}

func main() {
	if len(os.Args) > 1 {
		syscall.Getppid()
		return
	}
	for i := 0; i < 3; i++ {
		alone()
		byGoroutines()
		wait(func() { syscall.Getuid() })
		byChild()
	}
}
