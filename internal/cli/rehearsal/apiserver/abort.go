package apiserver

import (
	"errors"
	"fmt"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// abortingOnFatal returns a logger that calls abort where etcd would otherwise exit or panic through its logger.
func abortingOnFatal(logger *zap.Logger, abort func(error)) *zap.Logger {
	if abort == nil {
		return logger
	}
	return logger.WithOptions(zap.WithFatalHook(abortHook(abort)), zap.WithPanicHook(abortHook(abort)))
}

type abortHook func(error)

// OnWrite implements zapcore.CheckWriteHook.
func (abort abortHook) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	err := errors.New(entry.Message)
	for _, field := range fields {
		if cause, isError := field.Interface.(error); isError {
			err = fmt.Errorf("%w: %w", err, cause)
		}
	}
	abort(err)
}
