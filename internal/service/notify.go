package service

import (
	"net"
	"os"
)

const socketVariable = "NOTIFY_SOCKET"

// Supervised reports whether systemd started this process and waits to hear from it.
func Supervised() bool { return os.Getenv(socketVariable) != "" }

// Ready tells systemd, if it started this process, that the start is over.
func Ready() error {
	if !Supervised() {
		return nil
	}
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: os.Getenv(socketVariable), Net: "unixgram"})
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // a datagram has left once it is written
	_, err = conn.Write([]byte("READY=1\n"))
	return err
}
