package sim

import (
	"reflect"

	"k8s.io/apimachinery/pkg/api/equality"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/model"
)

// api gives the model's journal and EtcdMembers the resource versions that compare-and-swap needs.
type api struct {
	journalVersion int
	specVersions   map[string]int
	// stale holds the EtcdMembers for which every read returns an old copy.
	stale  map[string]memberRead
	backup *backup
	// writes counts the changes that controllers have made, in the Kubernetes API or in etcd.
	writes int
}

// memberRead is an EtcdMember as it was read.
type memberRead struct {
	spec    v1.EtcdMemberSpec
	status  v1.EtcdMemberStatus
	version int
}

type backup struct {
	journal v1.EtcdJournalSpec
	members map[string]memberRead
}

func newAPI() api { return api{specVersions: map[string]int{}, stale: map[string]memberRead{}} }

func (w *world) readMember(host *model.Host) memberRead {
	if read, isStale := w.stale[host.Name]; isStale {
		return read
	}
	return memberRead{host.Spec, host.Status, w.specVersions[host.Name]}
}

// isOutOfDate reports whether what a controller reads about the host may differ from its real state.
func (w *world) isOutOfDate(host *model.Host) bool {
	_, isStale := w.stale[host.Name]
	return isStale || host.ReportsLost || !host.Reporting
}

func (w *world) observe() cluster.Observation {
	observed := w.Observe()
	for i, host := range observed.Hosts {
		if read, isStale := w.stale[host.Name]; isStale {
			observed.Hosts[i].Spec, observed.Hosts[i].Status = read.spec, read.status
		}
	}
	return observed
}

func (w *world) setJournal(journal v1.EtcdJournalSpec) {
	w.Journal = journal
	w.journalVersion++
}

// isAsRead reports whether an EtcdMember is unchanged since it was read. A runner's report counts as a change.
func (w *world) isAsRead(host *model.Host, read memberRead) bool {
	return read.version == w.specVersions[host.Name] && reflect.DeepEqual(&read.status, &host.Status)
}

func (w *world) setSpec(host *model.Host, spec v1.EtcdMemberSpec) {
	host.Spec = spec
	w.specVersions[host.Name]++
}

func (w *world) backUp() {
	w.backup = &backup{journal: w.Journal, members: map[string]memberRead{}}
	for _, host := range w.Hosts {
		w.backup.members[host.Name] = memberRead{spec: host.Spec, status: host.Status}
	}
}

func (w *world) restore() {
	w.setJournal(w.backup.journal)
	for _, host := range w.Hosts {
		if saved, has := w.backup.members[host.Name]; has {
			w.setSpec(host, saved.spec)
			host.Status = saved.status
		}
	}
}

// same reports whether two values are equal, by the test with which the controller skips a write.
func same[T any](a, b *T) bool { return reflect.DeepEqual(a, b) || equality.Semantic.DeepEqual(a, b) }
