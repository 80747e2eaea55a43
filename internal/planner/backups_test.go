package planner_test

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	apimeta "k8s.io/apimachinery/pkg/api/meta"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/cluster"
	"github.com/etcdplan/etcdplan/internal/planner"
	"github.com/etcdplan/etcdplan/internal/planner/gate"
)

// applyBackupCommand carries out a command about backups, and reports whether the command was one.
func (s *story) applyBackupCommand(command string, args []string) bool {
	c, worker, text := s.cluster, &s.cluster.Worker, strings.Join(args, " ")
	switch command {
	case "backups":
		s.printBackups()
	case "worker":
		s.printWorker()
	case "disks":
		s.printDisks()
	case "watch":
		s.watchBackups(args[0], args[1])
	case "backup-now":
		s.snapshotRequest = text
	case "schedule", "test-schedule":
		s.edit([]string{map[string]string{"schedule": "snapshots.schedule='", "test-schedule": "snapshots.testSchedule='"}[command] + text + "'"})
	case "worker-problem":
		worker.Problem = text
	case "worker-uses":
		worker.Work.Worker.URL = text
		c.React()
	case "worker-is":
		worker.Down, worker.Stuck = text == "down", text == "stuck"
	case "worker-clock":
		ahead, err := time.ParseDuration(text)
		s.must(err)
		worker.ClockError = ahead
	case "retention-fault":
		worker.RetentionFault = text
	case "test-fault":
		worker.TestFault, worker.TestHangs = text, text == "hangs"
	case "first-release-journal":
		c.Journal.Backup = nil
		for _, host := range c.Hosts {
			host.Spec.BackupID = ""
		}
	case "without-plan":
		deleted := s.plan()
		deleted.Deleted = true
		c.Apply(planner.WithoutPlan(deleted, c.Observe(), time.Hour, c.Now))
	default:
		return false
	}
	return true
}

func backedUp(d cluster.Decision) string {
	condition := apimeta.FindStatusCondition(d.Status.Conditions, v1.BackedUpCondition)
	return fmt.Sprintf("BackedUp=%s %s: %s", condition.Status, condition.Reason, condition.Message)
}

func (s *story) printBackups() {
	d := s.cluster.Decide(s.plan())
	s.printf("%s", backedUp(d))
	status := d.Status.Backup
	if status == nil {
		return
	}
	if last := status.LastSnapshot; last != nil {
		s.printf("   earliest=%s lastSnapshot=%s at %s", gate.Time(status.Earliest.Time), last.Location, gate.Time(last.Time.Time))
	}
	if test := status.LastTest; test != nil {
		s.printf("   lastTest at %s passed=%t digestsOnly=%t", gate.Time(test.Time.Time), test.Passed, test.DigestsOnly)
	}
	if request := status.LastRequest; request != nil {
		s.printf("   lastRequest=%s error=%q", request.Request, request.Error)
	}
	if d.Backup != nil {
		s.printf("   age=%s", s.cluster.Now.Sub(d.Backup.CurrentAt))
	}
}

func (s *story) printWorker() {
	worker := s.cluster.Worker
	if worker.Work == nil {
		s.printf("no worker")
		return
	}
	config := worker.Work.Worker
	s.printf("worker %s: %s etcd=%s endpoints=%d schedule=%q changeInterval=%s retention=%s keepAll=%t snapshots=%d tests=%d",
		config.BackupID, config.URL, worker.Work.Config.Version, len(config.Endpoints), config.Schedule, config.ChangeInterval, config.Retention,
		config.KeepAll, worker.Snapshots, worker.Tests)
}

func (s *story) printDisks() {
	for _, host := range s.cluster.Hosts {
		line := fmt.Sprintf("%s: snapshots=%d", host.Name, len(host.Status.Snapshots))
		if request := host.Spec.Snapshot; request != nil {
			line += fmt.Sprintf(" saving keep=%d protect=%q", request.Keep, request.Protect)
		}
		s.printf("%s", line)
	}
}

// watchBackups lets time pass in ticks, while clients write. It prints each snapshot, each test and each change of
// the condition, and then how many decisions changed the journal or the status.
func (s *story) watchBackups(length, tick string) {
	total, err := time.ParseDuration(length)
	s.must(err)
	step, err := time.ParseDuration(tick)
	s.must(err)
	c, writes := s.cluster, 0
	last := c.Decide(s.plan())
	last.Journal = c.Journal
	for end := c.Now.Add(total); c.Now.Before(end); {
		c.Now, c.Revision = c.Now.Add(step), c.Revision+1
		c.Run(s.plan(), func(d cluster.Decision) bool {
			s.printEvents(d)
			was, is, at := last.Status.Backup, d.Status.Backup, c.Now.Format("Jan 2 15:04:05")
			if is != nil && is.LastSnapshot != nil && (was == nil || !reflect.DeepEqual(was.LastSnapshot, is.LastSnapshot)) {
				s.printf("%s  %s", at, is.LastSnapshot.Location)
			}
			if is != nil && is.LastTest != nil && (was == nil || !reflect.DeepEqual(was.LastTest, is.LastTest)) {
				s.printf("%s  test passed=%t", at, is.LastTest.Passed)
			}
			if backedUp(d) != backedUp(last) {
				s.printf("%s  %s", at, backedUp(d))
			}
			if !reflect.DeepEqual(d.Journal, last.Journal) || !reflect.DeepEqual(d.Status, last.Status) {
				writes++
			}
			last = d
			return true
		})
	}
	s.printf("(%s, %s)", last.Reason, gate.Count(writes, "write"))
}
