package bench

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/daemon"
	"github.com/etcdplan/etcdplan/internal/runtime/process/child"
	"github.com/etcdplan/etcdplan/test/figures"
	"github.com/etcdplan/etcdplan/test/fleet"
	"github.com/etcdplan/etcdplan/test/freeports"
	"github.com/etcdplan/etcdplan/test/must"
	"github.com/etcdplan/etcdplan/test/requests"
)

var (
	fleetPlans    = flag.Int("plans", 1000, "the number of plans in FleetAtRest")
	fleetMembers  = flag.Int("members", 1, "the number of members of each plan in FleetAtRest")
	fleetWindow   = flag.Duration("window", everyPlanObserved, "how long FleetAtRest measures")
	fleetAdopting = flag.Int("adopting", 10, "how many plans the controller adopts at a time in FleetAtRest")
	fleetManager  = flag.String("manager", "", "a build of test/fleet/manager for FleetAtRest to measure, instead of this checkout's")
	fleetProfiles = flag.String("profiles", "", "a directory for the controller's profiles in FleetAtRest; profiling costs CPU")
)

const (
	plansInNamespace = 50
	progressEvery    = 25
	// victims is how many plans have an etcd of their own, which loses a member.
	victims        = 3
	scrapeInterval = 30 * time.Second
	defaultQuota   = 2 << 30
	// memoryLimit is the installed limit, in bytes.
	memoryLimit = 512 << 20
	// everyPlanObserved is a time in which each plan gets a full observation, which waits for the plan's next poll.
	everyPlanObserved = daemon.ObserveInterval + scrapeInterval
)

// BenchmarkFleetAtRest measures the process of a controller that holds many plans, and then how soon it notices a
// frozen member. All plans but the victims share one etcd, which a client keeps writing to.
func BenchmarkFleetAtRest(b *testing.B) {
	for b.Loop() {
		// Once this loop has run, package testing does not call the benchmark again, whatever -benchtime says.
	}
	// The servers inherit this, and so take less CPU. The controller has an environment of its own.
	b.Setenv("GOGC", "300")
	f := fleet.Start(b)
	m := startManager(b, f)
	shared := f.StartEtcd(b, *fleetMembers, defaultQuota)
	defer requests.Start(shared.Client, time.Second)()

	plans := addPlans(b, f, m, shared)
	time.Sleep(scrapeInterval) // the runners' last reports come after the Ready condition

	fmt.Printf("  measuring for %s. That leaves out snapshots, renewals of certificates, and some or all of the idle runners' reads\n", *fleetWindow)
	if *fleetWindow < everyPlanObserved {
		fmt.Printf("  in a large fleet, a window under %s also leaves out the full observations of some plans\n", everyPlanObserved)
	}
	saved := m.profile("profile?seconds=" + strconv.Itoa(int(fleetWindow.Seconds())))
	first, began := m.scrape(), time.Now()
	last := first
	for time.Since(began) < *fleetWindow {
		time.Sleep(scrapeInterval)
		last = m.scrape()
		if ready := sum(b, last, `etcdplan_plan_ready\{.*\}`); int(ready) != len(plans) {
			b.Errorf("only %.0f plans are Ready", ready)
		}
	}
	perPlanAndSecond := func(series string) float64 {
		return (sum(b, last, series) - sum(b, first, series)) / time.Since(began).Seconds() / float64(len(plans))
	}
	millicores, calls := 1000*perPlanAndSecond("process_cpu_seconds_total"), 60*perPlanAndSecond(`rest_client_requests_total\{.*\}`)
	fmt.Printf("  %.1f API requests a minute for each plan\n", calls)
	figures.Limit(b, "CPU a plan, millicores", millicores, 0.5)
	<-saved
	<-m.profile("heap")

	var noticed figures.Runs
	for _, plan := range plans[:min(victims, len(plans))] {
		noticed = append(noticed, timeToNotice(b, f, plan).Seconds())
	}
	fmt.Printf("  a frozen member is noticed in %s s\n", noticed)
	figures.Limit(b, "peak memory, MiB", m.peakMiB(), memoryLimit>>20)
	figures.Limit(b, "slowest notice, s", slices.Max(noticed), 15)
}

// addPlans returns once all plans are Ready. It adds a plan whenever an earlier one has become Ready, so that the
// controller is never idle. A plan that is being adopted polls often, so more of them at once would slow each other down.
func addPlans(b *testing.B, f *fleet.Fleet, m *manager, shared *fleet.Etcd) (plans []*fleet.Plan) {
	began := time.Now()
	for ready := 1; ready <= *fleetPlans; ready++ {
		for i := len(plans); i < min(ready-1+max(*fleetAdopting, 1), *fleetPlans); i++ {
			key, etcd := client.ObjectKey{Namespace: fmt.Sprint("team", i/plansInNamespace), Name: fmt.Sprint("store", i%plansInNamespace)}, shared
			if i%plansInNamespace == 0 {
				f.AddNamespace(b, key.Namespace)
			}
			if i < victims {
				etcd = f.StartEtcd(b, *fleetMembers, defaultQuota)
			}
			plans = append(plans, f.AddPlan(b, key, etcd))
		}
		f.AwaitPlan(b, plans[ready-1], fleet.IsReady)
		if spent := time.Since(began); ready%progressEvery == 0 || ready == *fleetPlans {
			left := spent / time.Duration(ready) * time.Duration(*fleetPlans-ready)
			fmt.Printf("  %d of %d plans are Ready after %s, in %.0f MiB; about %s to go\n",
				ready, *fleetPlans, spent.Round(time.Second), m.peakMiB(), left.Round(time.Second))
		}
	}
	return plans
}

// timeToNotice freezes a member just after a poll, which is the worst moment. A frozen member is slower to notice
// than one that has exited, because its probes must time out.
func timeToNotice(b *testing.B, f *fleet.Fleet, plan *fleet.Plan) time.Duration {
	for before := plan.Probes.Load(); plan.Probes.Load() == before; {
		time.Sleep(10 * time.Millisecond)
	}
	time.Sleep(200 * time.Millisecond) // for the poll's other calls
	plan.Etcd.Members[0].Signal(syscall.SIGSTOP)
	frozen := time.Now()
	f.AwaitPlan(b, plan, func(object *v1.EtcdLifecyclePlan) bool {
		return !fleet.IsReady(object) && slices.ContainsFunc(object.Status.Members, func(m v1.MemberStatus) bool { return !m.Healthy })
	})
	return time.Since(frozen)
}

// manager is a controller in a process of its own, with its installed roles.
type manager struct {
	*child.Process
	b                 *testing.B
	metrics, profiles string
}

func startManager(b *testing.B, f *fleet.Fleet) *manager {
	dir, ports, binary := b.TempDir(), freeports.Reserve(b, 2), *fleetManager
	if binary == "" {
		binary = filepath.Join(dir, "manager")
		if output, err := exec.Command("go", "build", "-o", binary, "../fleet/manager").CombinedOutput(); err != nil {
			b.Fatalf("building the controller: %v\n%s", err, output)
		}
	}
	config, kubeconfig := must.Have(clientcmd.LoadFromFile(f.Kubeconfig))(b), filepath.Join(dir, "kubeconfig")
	for _, user := range config.AuthInfos {
		user.Impersonate = fleet.ManagerUser
	}
	must.Check(b, clientcmd.WriteToFile(*config, kubeconfig))

	m := &manager{b: b, metrics: "127.0.0.1:" + ports[0], profiles: "127.0.0.1:" + ports[1]}
	cmd := exec.Command(binary, "manager", "--listen="+m.metrics, "--image=registry.invalid/controller")
	cmd.Env = []string{
		"KUBECONFIG=" + kubeconfig, "FLEET_ADDRESS=" + f.Address.String(), "FLEET_PROFILES=" + m.profiles,
		fmt.Sprint(daemon.MemoryLimitVariable, "=", memoryLimit),
	}
	if *fleetProfiles != "" {
		cmd.Stderr = must.Have(os.Create(filepath.Join(*fleetProfiles, "manager.log")))(b)
	}
	m.Process = must.Have(child.Start(cmd))(b)
	f.Processes["manager"] = m.Process
	b.Cleanup(func() { m.Stop(0) })
	return m
}

func fetch(url string) ([]byte, error) {
	response, err := http.Get(url)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	return io.ReadAll(response.Body)
}

func (m *manager) scrape() []byte { return must.Have(fetch("http://" + m.metrics + "/metrics"))(m.b) }

// peakMiB returns the most resident memory that the process has had.
func (m *manager) peakMiB() float64 {
	return sum(m.b, must.Have(os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID())))(m.b), "VmHWM:") / 1024
}

// profile saves a profile in the background, if profiles are wanted.
func (m *manager) profile(page string) (saved <-chan struct{}) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if *fleetProfiles == "" {
			return
		}
		profile, err := fetch("http://" + m.profiles + "/debug/pprof/" + page)
		if err == nil {
			err = os.WriteFile(filepath.Join(*fleetProfiles, regexp.MustCompile(`^\w+`).FindString(page)), profile, 0o600)
		}
		if err != nil {
			m.b.Error(err)
		}
	}()
	return done
}

// sum adds up the numbers on the lines that begin with a pattern.
func sum(b *testing.B, page []byte, pattern string) (total float64) {
	lines := regexp.MustCompile(`(?m)^`+pattern+`\s+(\S+)`).FindAllSubmatch(page, -1)
	if lines == nil {
		b.Fatalf("no line begins with %s", pattern)
	}
	for _, line := range lines {
		total += must.Have(strconv.ParseFloat(string(line[1]), 64))(b)
	}
	return total
}
