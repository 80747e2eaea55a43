package fsutil

import (
	"os/exec"
	"syscall"
	"testing"
)

func TestASnapshotCrossesNoEvictionThreshold(t *testing.T) {
	for _, tc := range []struct{ free, size, want int64 }{
		{500, 100, 0}, {250, 100, 0}, {249, 100, 15}, {150, 1, 15}, {500, 490, 15},
		{149, 10, 0}, {120, 21, 10}, {60, 11, 5}, {40, 10, 0},
	} {
		if got := thresholdCrossed(tc.free, 1000, tc.size); got != tc.want {
			t.Errorf("%d more on a disk with %d of 1000 free crosses %d%%, want %d%%", tc.size, tc.free, got, tc.want)
		}
	}
}

// A child shares every open file of this process from its fork to its exec.
func TestALockEndsAtOnceThoughAChildIsStarting(t *testing.T) {
	dir, started := t.TempDir(), make(chan struct{})
	defer func() { <-started }()
	go func() {
		defer close(started)
		for range 50 {
			if err := exec.Command("/bin/sh", "-c", "").Run(); err != nil {
				t.Error(err)
			}
		}
	}()
	for {
		unlock, err := TryLock(dir, syscall.LOCK_EX)
		if unlock == nil {
			t.Fatalf("the lock is not free (%v)", err)
		}
		unlock()
		select {
		case <-started:
			return
		default:
		}
	}
}

func TestTheThresholdsAreThoseOfTheRealDisk(t *testing.T) {
	dir := t.TempDir()
	free, total, err := Space(dir)
	if err != nil || free > total {
		t.Fatalf("%d of %d are free: %v", free, total, err)
	}
	if err := NeedNoPressure(dir, free); (err != nil) != (free >= total/20) {
		t.Errorf("to fill a disk with %d of %d free, got %v", free, total, err)
	}
}
