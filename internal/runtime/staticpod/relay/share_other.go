//go:build !linux

package relay

import (
	"errors"
	"syscall"
)

func share(syscall.RawConn) error { return errors.ErrUnsupported }

func endRepairMode(syscall.RawConn) error { return nil }
