package apiserver

import (
	"errors"
	"syscall"
	"testing"

	"go.uber.org/zap"
)

func TestEtcdDoesNotEndTheProcessItself(t *testing.T) {
	var causes []error
	logger := abortingOnFatal(newEtcdLogger(synchronised(nil)), func(err error) { causes = append(causes, err) })
	logger.Fatal("failed to commit tx", zap.Error(syscall.ENOSPC))
	logger.Panic("failed to create WAL", zap.Error(syscall.ENOSPC))
	if len(causes) != 2 || !errors.Is(causes[0], syscall.ENOSPC) || !errors.Is(causes[1], syscall.ENOSPC) {
		t.Errorf("aborted with %v, want the full disk twice", causes)
	}
}
