package restoretest

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/etcdplan/etcdplan/internal/fsutil"
)

const (
	// diskInterval is short enough that an export writes less than fsutil.RoomForEtcd meanwhile.
	diskInterval = 50 * time.Millisecond
	// diskMargin is that much, plus the two log files that etcd preallocates.
	diskMargin = 2 * fsutil.RoomForEtcd
)

var errPressure = errors.New("the test needs space for two copies of the restored database, which would leave its node so little that the kubelet " +
	"evicts pods; free some space on the node, or enlarge its disk")

// watchDisk returns a context that ends with errPressure before the disk reaches the kubelet's next eviction
// threshold. An export has every change since its snapshot, so its size is not known in advance.
func (t *test) watchDisk(ctx context.Context) (watched context.Context, stop func(), err error) {
	free, total, err := fsutil.Space(t.dir)
	if err != nil {
		return ctx, nil, err
	}
	t.keepFree = total / 100 * fsutil.NextThreshold(free, total)
	watched, cancel := context.WithCancelCause(ctx)
	go wait.UntilWithContext(watched, func(context.Context) {
		// A test that only checks digests writes nothing, and may go on however full the disk is.
		if now, _, err := fsutil.Space(t.dir); err == nil && now < t.keepFree+fsutil.RoomForEtcd && now < free-fsutil.RoomForEtcd/2 {
			cancel(errPressure)
		}
	}, diskInterval)
	return watched, func() { cancel(nil) }, nil
}

// needRoom returns an error unless the test may write this many more bytes.
func (t *test) needRoom(size int64) error {
	if !t.InPod {
		return fsutil.NeedRoomFor("the restored data", t.dir, size)
	}
	free, _, err := fsutil.Space(t.dir)
	if err == nil && free-size < t.keepFree+diskMargin {
		return errPressure
	}
	return err
}
