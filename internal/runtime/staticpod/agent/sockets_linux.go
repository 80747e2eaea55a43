package agent

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// destroyRequest is the kernel's nlmsghdr and inet_diag_req_v2, as sock_diag(7) gives them.
type destroyRequest struct {
	Header                unix.NlMsghdr
	Family, Protocol      uint8
	_                     [2]uint8
	States                uint32
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

// reset ends a connection at both ends, as `ss --kill` does. It takes CAP_NET_ADMIN.
func (s socket) reset() error {
	const anyCookie = ^uint32(0)
	request := destroyRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: 1 << established, Cookie: [2]uint32{anyCookie, anyCookie}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DESTROY, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK}
	if s.local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.LocalPort[:], s.local.Port())
	binary.BigEndian.PutUint16(request.RemotePort[:], s.remote.Port())
	copy(request.Local[:], s.local.Addr().AsSlice())
	copy(request.Remote[:], s.remote.Addr().AsSlice())
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return err
	}

	kernel, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(kernel) }()
	if err := unix.Sendto(kernel, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	// The kernel has answered by now: a header, then an error number, negated.
	var answer [256]byte
	if _, err := unix.Read(kernel, answer[:]); err != nil {
		return err
	}
	if failure := unix.Errno(-int32(binary.NativeEndian.Uint32(answer[unix.SizeofNlMsghdr:]))); failure != 0 && !errors.Is(failure, unix.ENOENT) {
		return fmt.Errorf("resetting the connection from %s: %w", s.remote, failure)
	}
	return nil
}
