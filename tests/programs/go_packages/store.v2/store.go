// Package store has a dot in its import path.
package store

import "syscall"

type File struct{ syncs int }

//go:noinline
func Save() { syscall.Getppid() }

//go:noinline
func (file *File) Sync() { file.syncs += syscall.Getppid() }
