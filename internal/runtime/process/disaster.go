package process

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"k8s.io/apimachinery/pkg/types"
)

// Destroy deletes a member's data and kills its etcd, as the failure of a disk would. The member's snapshots stay.
func (r *Runtime) Destroy(key types.NamespacedName) error {
	h := r.host(key)
	if h == nil {
		return fmt.Errorf("there is no member %s", key.Name)
	}
	done := make(chan error, 1)
	select {
	case h.destroy <- done:
		return <-done
	case <-r.ctx.Done():
		return errors.New("the members have ended")
	}
}

func (h *host) destroyData() error {
	h.kill()
	return os.RemoveAll(h.dataDir())
}

// kill ends etcd at once. A graceful stop would first wake a frozen member, which could then complete a quorum.
func (h *host) kill() {
	if h.process != nil {
		h.process.Signal(syscall.SIGKILL)
		<-h.process.Done()
		h.process = nil
	}
}
