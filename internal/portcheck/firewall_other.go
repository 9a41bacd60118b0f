//go:build !linux

package portcheck

// HostFirewall knows only those of Linux.
func HostFirewall() Firewall { return "" }
