//go:build !linux

package agent

import "errors"

func (socket) reset() error { return errors.ErrUnsupported }
