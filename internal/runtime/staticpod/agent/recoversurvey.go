package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/etcd/datadir"
	"github.com/etcdplan/etcdplan/internal/etcd/wal"
	"github.com/etcdplan/etcdplan/internal/fsutil"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/manifest"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/peer"
	"github.com/etcdplan/etcdplan/internal/runtime/staticpod/survey"
	"github.com/etcdplan/etcdplan/internal/snapshot/source"
)

const (
	surveyCall = peer.Call[struct{}, surveyReply]("survey")
	// reportWithin is many times what reading the longest log takes.
	reportWithin = time.Minute
)

// surveyReply is a node's answer to a survey.
type surveyReply struct {
	survey.Report
	Epoch *epoch `json:"epoch,omitempty"`
	// Nodes are the other nodes that it knows of.
	Nodes []node `json:"nodes,omitempty"`
}

func (o Options) answerRecovery(server *peer.Server) {
	surveyCall.Handle(server, func(ctx context.Context, _ struct{}) (reply surveyReply, err error) {
		err = o.ifManaged(func(a *agent) error {
			var own cluster.EndpointStatus
			var probing sync.WaitGroup
			if clientURL := a.clientURL(&observation{directory: a.readManifestsOrStopped()}); a.connect() == nil {
				probing.Go(func() { own = a.etcd.Probe(ctx, clientURL) })
			}
			reply = a.surveyReply()
			probing.Wait()
			reply.HasQuorum = own.HasQuorum
			return nil
		})
		return reply, err
	})
	databaseCall.Handle(server, o.sendDatabase)
}

// ifManaged answers a call, unless etcdplan has released the node.
func (o Options) ifManaged(answer func(*agent) error) error {
	a, err := o.asVisitor()
	if err != nil {
		return err
	}
	defer a.close()
	if !a.isManaged() {
		return errUnmanaged
	}
	return answer(a)
}

// surveyReply describes the node from its files.
func (a *agent) surveyReply() surveyReply {
	reply := surveyReply{Epoch: a.currentEpoch(), Nodes: a.otherNodes(), Report: survey.Report{
		ClusterID: a.ownCluster(), HighestRevision: a.highestRevision(), Recovered: a.recoveryReport(),
		Snapshots: a.snapshots.List(a.snapshotsDir()), BackupLocation: a.journal.BackupLocation,
	}}
	var err error
	if reply.Log, err = a.readLog(); err != nil {
		reply.NoLog = err.Error()
	} else {
		reply.Members, _ = source.Members(a.DataDir) // the same pages have just been read
	}
	if known := a.loadRoster(); len(reply.Members) == 0 && known.ClusterID == reply.ClusterID {
		reply.Members = known.Members
	}

	note, _ := a.loadRestoreNote() // the node's own run reports a damaged note
	unlock, err := fsutil.TryLock(a.ManifestsDir, syscall.LOCK_SH)
	if unlock != nil {
		unlock()
	}
	reply.Recovering = (note != nil && !note.Done) || (unlock == nil && err == nil)
	return reply
}

// readLog says how far the member's data reaches, or why a recovery cannot use that data.
func (a *agent) readLog() (*survey.Log, error) {
	if err := a.missingDisk(); err != nil {
		return nil, err
	}
	revision, applied, err := source.Applied(a.DataDir)
	if hasData, unknown := datadir.HasData(a.DataDir); err != nil && !hasData && unknown == nil {
		return nil, errors.New("it has no data")
	} else if err != nil {
		return nil, errors.New("its database cannot be read: " + err.Error())
	}
	found := &survey.Log{Revision: revision, Reach: revision}
	if log, err := wal.Read(a.DataDir); err != nil {
		found.Damage = err.Error()
	} else {
		// An entry raises the revision by at most one.
		found.Reach += int64(log.Index - min(applied, log.Index))
		found.Term, found.Index, found.Committed, found.Damage = log.Term, log.Index, log.Committed, log.Damage
	}
	// An etcd that starts on an emptied directory writes a new log and a new database, under its old ID.
	if revision == 0 {
		return nil, errors.New("its database has no keys")
	}
	return found, nil
}

// look surveys this node, and every node that it or another node knows of.
func (r *recovery) look(ctx context.Context) survey.Survey {
	own := r.surveyReply()
	replies := map[string]surveyReply{}
	local := survey.Node{Name: r.Member.Name, Address: hostOf(r.Member.Peers[r.Member.Name]), Local: true, Report: &own.Report}
	found := survey.Survey{ClusterID: own.ClusterID, Nodes: []survey.Node{local}}
	members, known := own.Members, own.Nodes
	if found.ClusterID == "" && r.Database != nil {
		// A new machine knows the cluster only from the backup.
		members = r.backedUpMembers()
	}
	for _, founder := range r.founders(nil) {
		known = append(known, nodeOf(founder))
	}

	for asked, best := 0, own.Log; ; {
		for _, n := range distinct(slices.Concat(nodesOf(members), known)) {
			if !slices.ContainsFunc(found.Nodes, func(other survey.Node) bool { return other.Address == n.Address }) {
				found.Nodes = append(found.Nodes, survey.Node{Name: n.Name, Address: n.Address})
			}
		}
		if asked == len(found.Nodes) {
			break
		}
		r.ask(ctx, found.Nodes[asked:], members, replies)
		for ; asked < len(found.Nodes); asked++ {
			n := &found.Nodes[asked]
			reply := replies[n.Address]
			if n.Foreign = !n.Local && !r.isRelated(n.Cluster(), reply.Epoch, own); n.Foreign || n.Local || n.Report == nil {
				continue
			}
			known, r.heard = append(known, reply.Nodes...), append(r.heard, reply.Epoch)
			// The member list in the most complete log is the latest.
			if log := found.Log(*n); len(reply.Members) > 0 && reply.ClusterID == found.ClusterID && (len(members) == 0 || log.IsBeyond(best)) {
				members, best = reply.Members, log
			}
		}
	}
	return r.withMembers(found, members)
}

// ask calls the agent and the etcd of each node at once, and notes the agents' replies by address.
func (r *recovery) ask(ctx context.Context, nodes []survey.Node, members []v1.Peer, replies map[string]surveyReply) {
	ctx, cancel := context.WithTimeout(ctx, reportWithin)
	defer cancel()
	connected := r.connect() == nil
	var mu sync.Mutex
	var asking sync.WaitGroup
	for i := range nodes {
		n := &nodes[i]
		clientURL := cmp.Or(memberAt(members, n.Address).ClientURL, manifest.DefaultURL(n.Address, manifest.ClientPort))
		if n.Local && r.manifests.etcd != nil {
			clientURL = r.clientURL(&observation{directory: r.manifests})
		}
		if connected {
			asking.Go(func() {
				answer := r.etcd.Probe(ctx, clientURL)
				n.EtcdAnswers, n.EtcdHasQuorum, n.EtcdCluster = answer.Error == "", answer.HasQuorum, answer.ClusterID
			})
		}
		if n.Local {
			continue
		}
		asking.Go(func() {
			reply, err := surveyCall.Do(ctx, r.Client(), n.Address, struct{}{})
			if err != nil {
				n.Silence = err.Error()
				return
			}
			mu.Lock()
			defer mu.Unlock()
			n.Report, replies[n.Address] = &reply.Report, reply
		})
	}
	asking.Wait()
}

// isRelated reports whether a node's cluster is this node's cluster, or came from it or before it by a recovery. The
// node's epoch may be nil.
func (r *recovery) isRelated(clusterID string, theirs *epoch, own surveyReply) bool {
	ours := []string{own.ClusterID}
	if own.ClusterID == "" {
		ours = r.backedUpClusters()
	}
	return clusterID == "" || len(ours) == 0 || slices.Contains(ours, clusterID) || own.Epoch.concerns(clusterID) || slices.ContainsFunc(ours, theirs.concerns)
}

func memberAt(members []v1.Peer, address string) v1.Peer {
	if i := slices.IndexFunc(members, func(member v1.Peer) bool { return hostOf(member.PeerURL) == address }); i >= 0 {
		return members[i]
	}
	return v1.Peer{}
}

// withMembers gives each node its member, and leaves out the nodes that have nothing to do with the recovery.
func (r *recovery) withMembers(found survey.Survey, members []v1.Peer) survey.Survey {
	founders := r.founders(nil)
	for i := range found.Nodes {
		n := &found.Nodes[i]
		if n.Member = memberAt(members, n.Address); !n.Local {
			n.Name = cmp.Or(n.Member.Name, n.Name)
		}
		n.Founder, n.StopFault = memberAt(founders, n.Address).Name != "", r.stopFaults[n.Address]
		// A person has named a founder, whichever cluster it is in.
		n.Foreign = n.Foreign && !n.Founder
	}
	found.Nodes = slices.DeleteFunc(found.Nodes, func(n survey.Node) bool {
		return n.Member.ID == "" && !n.Founder && (n.Foreign || (n.Report == nil && !n.EtcdAnswers))
	})
	slices.SortFunc(found.Nodes[1:], func(a, b survey.Node) int { return cmp.Compare(a.Name, b.Name) })
	return found
}
