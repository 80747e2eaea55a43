package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"path"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
	"github.com/etcdplan/etcdplan/internal/backup"
	"github.com/etcdplan/etcdplan/internal/backup/export"
	"github.com/etcdplan/etcdplan/internal/backup/store"
	"github.com/etcdplan/etcdplan/internal/plan/bucketurl"
	"github.com/etcdplan/etcdplan/internal/snapshot"
)

// listPlansBackups lists the backups of the plan that the flags select.
func listPlansBackups(cmd *cobra.Command, live *cluster, options export.Options) (export.Contents, error) {
	ctx := cmd.Context()
	api, err := live.plans(cmd)
	if err != nil {
		return export.Contents{}, err
	}
	plan, err := live.findPlan(ctx, api)
	if err != nil {
		return export.Contents{}, err
	}
	if plan.Spec.Snapshots.URL == "" {
		return listMembersSnapshots(ctx, api, plan)
	}

	// Only the location tells a rehearsal, which has a directory in place of the plan's bucket.
	location := cmp.Or(plan.Status.Backup, &v1.BackupStatus{}).Location
	prefix, folder := path.Split(location)
	if location == "" {
		why := cmp.Or(apimeta.FindStatusCondition(plan.Status.Conditions, v1.BackedUpCondition), &metav1.Condition{}).Message
		return export.Contents{}, fmt.Errorf("%s reports no backups in its bucket yet%s. %s", client.ObjectKeyFromObject(plan), prefixed(": ", why), listItYourself(plan.Spec.Snapshots.URL))
	} else if place, err := bucketurl.ParseSource(location); err == nil {
		_, folder = place.Split()
		if prefix = plan.Spec.Snapshots.URL; !live.given("credentials-dir") {
			if options.Credentials, err = planCredentials(ctx, api, plan); err != nil {
				return export.Contents{}, fmt.Errorf("%w. %s", err, listItYourself(location))
			}
		}
	}
	return listClustersFolder(ctx, prefix, folder, plan.Status.ClusterID, options)
}

func listItYourself(url string) string {
	return "To list the bucket with your own credentials, run: etcdplan backup list " + shellWord(url)
}

// planCredentials returns the plan's Secret. Without it, the user's own credentials serve, but only for a cloud's
// own service. Any other server is the choice of the plan's author, and must not get them unasked.
func planCredentials(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan) (store.Credentials, error) {
	why := fmt.Errorf("the plan reaches its bucket as the ServiceAccount %s", plan.Spec.Snapshots.ServiceAccountName)
	if name := plan.Spec.Snapshots.SecretRef; name != nil && plan.Spec.Snapshots.ServiceAccountName == "" {
		var secret corev1.Secret
		err := api.Get(ctx, client.ObjectKey{Namespace: plan.Namespace, Name: name.Name}, &secret)
		if err == nil {
			credentials := store.Credentials{Secret: map[string]string{}}
			for key, value := range secret.Data {
				credentials.Secret[key] = string(value)
			}
			return credentials, nil
		}
		why = fmt.Errorf("reading the bucket's Secret: %w", err)
	}
	if place, err := bucketurl.ParseSource(plan.Spec.Snapshots.URL); err != nil || place.Endpoint+place.Domain+place.Protocol != "" {
		return store.Credentials{}, why
	}
	return store.Credentials{Ambient: true}, nil
}

func listClustersFolder(ctx context.Context, prefix, folder, clusterID string, options export.Options) (export.Contents, error) {
	bucket, err := store.Open(ctx, prefix, options.Credentials)
	if err != nil {
		return export.Contents{}, err
	}
	defer bucket.Close()
	own := clustersView{Store: bucket, folder: folder, clusterIDs: []string{clusterID}}
	for entry, err := range bucket.List(ctx, folder) {
		if err != nil {
			return export.Contents{}, err
		}
		if history, isHistory := backup.ParseHistory(entry.Name); isHistory {
			own.clusterIDs = append(own.clusterIDs, history.ClusterID)
		}
	}
	backups, err := export.OpenStore(ctx, own, options)
	if err != nil {
		return export.Contents{}, err
	}
	if backups.IsSnapshot() {
		// A directory with no backups yet is taken for a snapshot in another form.
		return export.Contents{Ranges: []export.Range{}, Snapshots: []export.Snapshot{}}, nil
	}
	return backups.List(ctx)
}

// clustersView is one cluster's part of a prefix that clusters may share: its folder, and its snapshots from before
// version changes.
type clustersView struct {
	store.Store
	folder     string
	clusterIDs []string
}

func (v clustersView) List(ctx context.Context, folder string) iter.Seq2[store.Entry, error] {
	return func(yield func(store.Entry, error) bool) {
		for entry, err := range v.Store.List(ctx, folder) {
			isOwn := entry.Name == v.folder || slices.ContainsFunc(v.clusterIDs, func(id string) bool { return snapshot.IsOf(id, snapshot.PlainName(entry.Name)) })
			if (err != nil || folder != "" || isOwn) && !yield(entry, err) {
				return
			}
		}
	}
}

// listMembersSnapshots lists the snapshots that the members report on their disks.
func listMembersSnapshots(ctx context.Context, api client.Reader, plan *v1.EtcdLifecyclePlan) (export.Contents, error) {
	var members v1.EtcdMemberList
	if err := api.List(ctx, &members, client.InNamespace(plan.Namespace)); err != nil {
		return export.Contents{}, fmt.Errorf("reading the EtcdMembers, which list the snapshots: %w", err)
	}
	contents := export.Contents{Ranges: []export.Range{}, Snapshots: []export.Snapshot{}}
	for _, member := range members.Items {
		if owner := member.Labels[v1.ClusterLabel]; owner != plan.Name && (owner != "" || plan.Spec.StaticPods == nil) {
			continue
		}
		for _, saved := range member.Status.Snapshots {
			location := member.Name + ":" + saved.Location
			contents.Snapshots = append(contents.Snapshots, export.Snapshot{
				ClusterID: saved.ClusterID, Name: location, Revision: saved.Revision, Time: saved.Time.UTC(), Bytes: saved.Bytes, Location: location,
			})
		}
	}
	slices.SortStableFunc(contents.Snapshots, func(a, b export.Snapshot) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Revision, b.Revision))
	})
	return contents, nil
}
