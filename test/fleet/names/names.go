// Package names stands in for a cluster's DNS.
package names

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"

	"golang.org/x/net/dns/dnsmessage"
)

// ResolveAllTo makes every name resolve to one IPv4 address, in this process. No query leaves the process.
func ResolveAllTo(address netip.Addr) {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go answer(far, address)
		return near, nil
	}}
}

// answer serves one query, which is framed as over TCP.
func answer(conn net.Conn, address netip.Addr) {
	defer func() { _ = conn.Close() }()
	var length uint16
	var message dnsmessage.Message
	if binary.Read(conn, binary.BigEndian, &length) != nil {
		return
	}
	query := make([]byte, length)
	if _, err := io.ReadFull(conn, query); err != nil || message.Unpack(query) != nil {
		return
	}
	message.Response, message.Authoritative = true, true
	for _, question := range message.Questions {
		if question.Type == dnsmessage.TypeA {
			header := dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class}
			message.Answers = append(message.Answers, dnsmessage.Resource{Header: header, Body: &dnsmessage.AResource{A: address.As4()}})
		}
	}
	if reply, err := message.Pack(); err == nil {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...)) // the resolver asks again
	}
}
