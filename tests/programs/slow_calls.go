// A goroutine that computes, and then sleeps in a syscall, while another computes outside any call.
package main

import (
	"syscall"
	"time"
)

var sink int

//go:noinline
func compute(limit time.Duration) {
	for start := time.Now(); time.Since(start) < limit; {
		for round := 0; round < 1000000; round++ {
			sink += round
		}
	}
}

//go:noinline
func doze() { syscall.Nanosleep(&syscall.Timespec{Nsec: 400e6}, nil) }

//go:noinline
func target() {
	compute(time.Second)
	doze()
}

//go:noinline
func bystander() { compute(2 * time.Second) }

func main() {
	go bystander()
	target()
}
