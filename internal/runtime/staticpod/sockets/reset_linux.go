package sockets

import (
	"encoding/binary"
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// socketID is the kernel's inet_diag_sockid. It and the messages below are those of sock_diag(7).
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                [2]uint32
}

type diagRequest struct {
	Header           unix.NlMsghdr
	Family, Protocol uint8
	_                [6]uint8
	ID               socketID
}

type diagAnswer struct {
	Header        unix.NlMsghdr
	Family, State uint8
	_             [2]uint8
	ID            socketID
}

// Reset ends a connection at both ends, as `ss --kill` does. It needs CAP_NET_ADMIN.
func (s Socket) Reset() error {
	const anyCookie = ^uint32(0)
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, ID: socketID{Cookie: [2]uint32{anyCookie, anyCookie}}}
	if s.Local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], s.Local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], s.Remote.Port())
	copy(request.ID.Local[:], s.Local.Addr().AsSlice())
	copy(request.ID.Remote[:], s.Remote.Addr().AsSlice())

	// For a connection that has gone, the kernel finds the port's listener, which may be the
	// next etcd's. The cookie makes sure that only the established socket that was found is destroyed.
	found, err := request.send(unix.SOCK_DIAG_BY_FAMILY)
	if err == nil && found.State == Established {
		request.ID.Cookie = found.ID.Cookie
		_, err = request.send(unix.SOCK_DESTROY)
	}
	if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
		return fmt.Errorf("resetting the connection from %s: %w", s.Remote, err)
	}
	return nil
}

func (r diagRequest) send(kind uint16) (answer diagAnswer, err error) {
	r.Header = unix.NlMsghdr{Len: uint32(binary.Size(r)), Type: kind, Flags: unix.NLM_F_REQUEST | unix.NLM_F_ACK}
	message, err := binary.Append(nil, binary.NativeEndian, r)
	if err != nil {
		return answer, err
	}
	kernel, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return answer, err
	}
	defer func() { _ = unix.Close(kernel) }()
	if err := unix.Sendto(kernel, message, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return answer, err
	}

	// The kernel answers during Sendto, so this non-blocking read finds the reply.
	var reply [512]byte
	if _, err := unix.Read(kernel, reply[:]); err != nil {
		return answer, err
	}
	if _, err := binary.Decode(reply[:], binary.NativeEndian, &answer); err != nil || answer.Header.Type != unix.NLMSG_ERROR {
		return answer, err
	}
	if negated := int32(binary.NativeEndian.Uint32(reply[unix.SizeofNlMsghdr:])); negated != 0 {
		return answer, unix.Errno(-negated)
	}
	return answer, nil
}
