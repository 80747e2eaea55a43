package apiserver

import (
	"io"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
)

// RedirectKlog sends the Kubernetes libraries' log, for the whole process, to w. Call
// it before starting a server or a client, since klog's logger is not synchronised.
func RedirectKlog(w io.Writer) {
	klog.SetLogger(textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(synchronised(w)))))
}

// synchronised makes w, which may be nil, safe for concurrent loggers.
func synchronised(w io.Writer) zapcore.WriteSyncer {
	if w == nil {
		w = io.Discard
	}
	return zapcore.Lock(zapcore.AddSync(w))
}

func newEtcdLogger(log zapcore.WriteSyncer) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(zapcore.NewCore(encoder, log, zap.WarnLevel))
}
