package relay

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// share lets a socket listen at an address where etcd still listens. Linux checks no conflict for a socket in
// repair mode, which needs CAP_NET_ADMIN.
func share(socket syscall.RawConn) error {
	return control(socket, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_ON)
	})
}

// endRepairMode turns a connection that a sharing listener has accepted into an ordinary connection.
func endRepairMode(socket syscall.RawConn) error {
	return control(socket, func(fd int) error {
		if mode, err := unix.GetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR); err != nil || mode == unix.TCP_REPAIR_OFF {
			return err
		}
		// Leaving repair mode clears SO_REUSEADDR, without which the connection would keep the next etcd from its port.
		return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_REPAIR, unix.TCP_REPAIR_OFF), unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1))
	})
}

func control(socket syscall.RawConn, use func(fd int) error) (err error) {
	if closed := socket.Control(func(fd uintptr) { err = use(int(fd)) }); closed != nil {
		return closed
	}
	return err
}
