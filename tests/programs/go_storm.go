// For each number read, it makes that many long copies, which cannot be preempted, while the collector tries to.
// For 0, each thread spins in a loop that only a signal can preempt, and the collector must get past them all.
package main

import (
	"fmt"
	"runtime"
	"sync/atomic"
	"time"
)

var to, from = make([]byte, 128<<20), make([]byte, 128<<20)

//go:noinline
func target() {
	copy(to, from)
}

func spinOnEveryThread() {
	var isDone, spinning int32
	const threads = 16 // More than there have been, so that each of the old ones is used.
	runtime.GOMAXPROCS(threads + 1)
	for n := 0; n < threads; n++ {
		go func() {
			atomic.AddInt32(&spinning, 1)
			for atomic.LoadInt32(&isDone) == 0 {
			}
		}()
	}
	for atomic.LoadInt32(&spinning) < threads {
		runtime.Gosched()
	}
	runtime.GC()
	atomic.StoreInt32(&isDone, 1)
}

func main() {
	runtime.GOMAXPROCS(2)
	go func() {
		for {
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
	}()
	var copies int
	for fmt.Println("ready"); ; fmt.Println("done") {
		if _, err := fmt.Scan(&copies); err != nil {
			return
		}
		if copies == 0 {
			spinOnEveryThread()
		}
		for n := 0; n < copies; n++ {
			target()
		}
	}
}
