//go:build !linux

package sockets

import "errors"

func (Socket) Reset() error { return errors.ErrUnsupported }
