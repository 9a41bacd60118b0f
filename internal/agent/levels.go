//go:build linux

package agent

import (
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/wherry-io/wherry/internal/decide/pressure"
)

// readLevels leaves out what this machine does not tell. podDir is on the disk that pods write to.
func readLevels(podDir string) pressure.Levels {
	levels := pressure.Levels{pressure.Memory: memoryLevel()}
	var disk unix.Statfs_t
	if unix.Statfs(podDir, &disk) == nil {
		levels[pressure.Disk] = pressure.Level{Available: int64(disk.Bavail) * int64(disk.Bsize), Capacity: int64(disk.Blocks) * int64(disk.Bsize)}
		levels[pressure.Inodes] = pressure.Level{Available: int64(disk.Ffree), Capacity: int64(disk.Files)}
	}
	if _, tasks, found := strings.Cut(fact("/proc/loadavg"), "/"); found {
		most := mostTasks()
		levels[pressure.PIDs] = pressure.Level{Available: max(most-number(tasks), 0), Capacity: most}
	}
	return levels
}

// mostTasks is how many processes and threads the machine allows.
func mostTasks() int64 {
	return min(number(fact("/proc/sys/kernel/pid_max")), number(fact("/proc/sys/kernel/threads-max")))
}

// memoryLevel takes the kernel's own estimate, which counts the caches that it can drop.
func memoryLevel() pressure.Level {
	text := fact("/proc/meminfo")
	_, total, _ := strings.Cut(text, "MemTotal:")
	_, available, found := strings.Cut(text, "MemAvailable:")
	if !found {
		return pressure.Level{}
	}
	return pressure.Level{Available: number(available) << 10, Capacity: number(total) << 10}
}

// busyTime is the CPU time that the machine has used since it booted.
func busyTime() (busy time.Duration) {
	const tick = 10 * time.Millisecond
	const user, nice, system, interrupts, softInterrupts = 1, 2, 3, 6, 7
	total, _, _ := strings.Cut(fact("/proc/stat"), "\n")
	for i, field := range strings.Fields(total) {
		switch i {
		case user, nice, system, interrupts, softInterrupts:
			busy += time.Duration(number(field)) * tick
		}
	}
	return busy
}

// number reads the first word of a text, and is 0 if that is no number.
func number(text string) int64 {
	for word := range strings.FieldsSeq(text) {
		value, _ := strconv.ParseInt(word, 10, 64)
		return value
	}
	return 0
}
