package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
)

// The calls with which a recovery stops the other nodes, and lets them run again if it fails. Both return once they
// are done. A node that is not managed refuses them.
const (
	stopCall   = peer.Call[stopOrder, struct{}]("stop")
	resumeCall = peer.Call[resumeOrder, struct{}]("resume")
)

// tickEndsWithin is several times what a tick takes while etcd and the API server hang.
const tickEndsWithin = 20 * time.Second

var (
	errUnmanaged = errors.New("etcdplan does not manage that node; stop its etcd and its API server yourself")
	errBusy      = errors.New("a recovery or a restore is running on that node; let it finish, or interrupt it")
)

// stopOrder asks a node to stop etcd and the API server, and to leave its data in place.
type stopOrder struct {
	// By names the node that recovers.
	By string `json:"by"`
	// Replaces are the clusters that the recovery replaces. A node of any other cluster refuses.
	Replaces []string `json:"replaces"`
	// Starts is the new cluster's ID, if it is known. A node that is already in that cluster keeps running.
	Starts string `json:"starts,omitempty"`
}

// resumeOrder asks a node to undo the stop that the node named By has ordered.
type resumeOrder struct {
	By string `json:"by"`
}

func (o Options) answerFencing(server *peer.Server) {
	stopCall.Handle(server, func(ctx context.Context, order stopOrder) (struct{}, error) {
		return struct{}{}, o.betweenTicks(ctx, func(a *agent) error {
			switch own := a.ownCluster(); {
			case own != "" && own == order.Starts:
				return nil
			case own != "" && !slices.Contains(order.Replaces, own):
				return fmt.Errorf("it belongs to the cluster %s, which this recovery does not replace", own)
			default:
				return a.stopNode(ctx, order.By)
			}
		})
	})
	resumeCall.Handle(server, func(ctx context.Context, order resumeOrder) (struct{}, error) {
		return struct{}{}, o.betweenTicks(ctx, func(a *agent) error { return a.resumeNode(ctx, order.By) })
	})
	epochCall.Handle(server, o.answerGreeting)
}

// betweenTicks changes a managed node while no tick and no restore runs there. So of two nodes that recover at once,
// neither can stop the other.
func (o Options) betweenTicks(ctx context.Context, change func(*agent) error) error {
	waiting, cancel := context.WithTimeout(ctx, tickEndsWithin)
	defer cancel()
	unlock, err := awaitLock(waiting, func() (func(), error) { return fsutil.TryLock(o.ManifestsDir, syscall.LOCK_EX) })
	if errors.Is(err, context.DeadlineExceeded) {
		return errBusy
	} else if err != nil {
		return err
	}
	defer unlock()
	return o.ifManaged(change)
}

// isManaged reports whether etcdplan may stop the node's etcd. The standby's manifest shows that too, so a node that
// has lost its journal is still fenced.
func (a *agent) isManaged() bool {
	_, err := os.Stat(a.manifestPath(standbyName + ".yaml"))
	return a.journal.Managed || err == nil
}

// learnEpoch takes in the epoch that another node vouches for. If the node's own cluster turns out to be replaced, it
// stops etcd and the API server for good. The next tick goes on from there.
func (a *agent) learnEpoch(ctx context.Context, told greeting) error {
	if next := a.epochAfter(told); next == nil {
		return nil
	} else if note, _ := a.loadStopNote(); note == nil && !next.replaces(a.ownCluster()) {
		return a.changeRecords(func() error {
			if next := a.epochAfter(told); next != nil && !next.replaces(a.ownCluster()) {
				return writeJSON(a.epochPath(), next)
			}
			return nil
		})
	}
	return a.betweenTicks(ctx, func(a *agent) error {
		next := a.epochAfter(told)
		if next == nil {
			return nil
		}
		stopped, _ := a.loadStopNote() // beginStop reports the error
		if isFenced := stopped != nil && stopped.Replaced != nil; !isFenced && !next.replaces(a.ownCluster()) {
			return a.saveEpoch(next)
		}
		note, err := a.beginStop(directory{})
		if err != nil {
			return err
		}
		if note.Replaced == nil {
			a.Log.Info("a recovery has replaced this node's cluster", "cluster", note.ClusterID, "newCluster", next.ClusterID, "epoch", next.Epoch, "toldBy", told.From.Name)
		}
		// The old cluster may have gained nodes that the new cluster has never heard of.
		next.Former = distinct(slices.Concat(next.Former, a.otherNodes()))
		note.Replaced = next
		if err := a.saveStopNote(note); err != nil {
			return err
		}
		// The pods must stop even if the state directory is full, or the caller goes away.
		return errors.Join(a.saveEpoch(next), a.finishStop(context.WithoutCancel(ctx), note))
	})
}

// epochAfter returns the epoch that the node is to have after a greeting, or nil if nothing changes.
func (a *agent) epochAfter(told greeting) *epoch {
	own := a.currentEpoch()
	if stored := a.loadEpoch(); own == nil && stored != nil && stored.ClusterID == a.ownCluster() {
		// The node has no member, so it does not vouch for its epoch.
		own = stored
	}
	if told.Epoch == nil || !a.isManaged() || (!told.Epoch.concerns(a.ownCluster()) && !own.isRelatedTo(told.Epoch)) {
		return nil
	}
	if a.disproves(told.Epoch) {
		return nil
	}
	next := merge(own, told.Epoch)
	if told.IsMember && told.Epoch.ClusterID == next.ClusterID {
		next.Members = told.Epoch.Members
	} else if own != nil && own.ClusterID == next.ClusterID {
		next.Members = own.Members
	}
	if own != nil && next.tellsNoMoreThan(own) {
		return nil
	}
	return next
}

// tellsNoMoreThan reports whether e, which was merged from earlier, adds nothing to it.
func (e *epoch) tellsNoMoreThan(earlier *epoch) bool {
	return e.ClusterID == earlier.ClusterID && e.Epoch == earlier.Epoch && slices.Equal(e.Members, earlier.Members) &&
		len(e.Replaced) == len(earlier.Replaced) && len(e.Former) == len(earlier.Former)
}
