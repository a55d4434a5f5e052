// Go's slices and strings. It prints where things are as names.h does.
package main

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
	"unicode/utf8"
	"unsafe"
)

type counter struct{ hits int }

type shop struct {
	counter
	name  string
	items []int32
}

var (
	prices []int
	store  *shop
	grid   *[3]uint8
	ages   map[string]int

	failure error
)

func place(spec string, address unsafe.Pointer, size int) {
	os.Stdout.WriteString(spec + "\t" + strconv.Itoa(int(uintptr(address))) + "\t" + strconv.Itoa(size) + "\n")
}

func init() { runtime.LockOSThread() }

func main() {
	prices = append(make([]int, 0, 8), 3, 4, 5)
	store = &shop{counter{2}, "corner", []int32{7, 8}}
	grid = &[3]uint8{1, 2, 3}
	_, width := utf8.DecodeRuneInString(store.name)
	ages = map[string]int{"ann": width}
	place("main.prices[1]", unsafe.Pointer(&prices[1]), 8)
	place("main.store.items[1]", unsafe.Pointer(&store.items[1]), 4)
	place("main.store.hits", unsafe.Pointer(&store.hits), 8)
	place("main.grid[2]", unsafe.Pointer(&grid[2]), 1)
	failure = syscall.Tgkill(os.Getpid(), os.Getpid(), syscall.SIGTRAP)
}
