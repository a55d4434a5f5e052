// Stops in a goroutine, under an inlined function and a method.
package main

import "runtime"

type Store struct{ count int }

var shop = Store{count: 7}

func add(store *Store) {
	runtime.Breakpoint() // @add
	store.count++
}

//go:noinline
func (store *Store) cold() {
	add(store)
}

func init() { runtime.LockOSThread() }

func main() {
	shop.cold()
}
