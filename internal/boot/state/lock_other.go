//go:build !linux

package state

// Serving reports that no server has the folder, since none runs on this system.
func (d Dir) Serving() bool { return false }
