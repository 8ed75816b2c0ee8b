// iter.Pull hands a thread from one goroutine to another without the scheduler.
package main

import (
	"iter"
	"syscall"
	"time"
)

// It sleeps, so that it may wake on another thread.
func numbers(yield func(int) bool) {
	for number := 0; ; number++ {
		time.Sleep(time.Millisecond)
		syscall.Getuid()
		if !yield(number) {
			return
		}
	}
}

//go:noinline
func target() {
	next, stop := iter.Pull(numbers)
	defer stop()
	for i := 0; i < 10; i++ {
		next()
		syscall.Getppid()
	}
}

func main() {
	for i := 0; i < 4; i++ {
		target()
	}
}
