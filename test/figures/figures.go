// Package figures reports a benchmark's measurements beside their baseline, and checks them against limits.
package figures

import (
	"fmt"
	"slices"
	"testing"
)

// Runs are repeated measurements of one thing.
type Runs []float64

// Median returns the middle run, or the mean of the two middle runs.
func (r Runs) Median() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// Noise returns the width of the middle half of the runs, which an outlier does not affect.
func (r Runs) Noise() float64 {
	sorted := slices.Sorted(slices.Values(r))
	return sorted[len(sorted)-1-len(sorted)/4] - sorted[len(sorted)/4]
}

func (r Runs) String() string {
	return fmt.Sprintf("%.3g (%.3g to %.3g)", r.Median(), slices.Min(r), slices.Max(r))
}

// Pair has the runs of one measurement for etcdplan, and for the baseline.
type Pair struct{ Ours, Baseline Runs }

// Add records one run of each.
func (p *Pair) Add(ours, baseline float64) {
	p.Ours, p.Baseline = append(p.Ours, ours), append(p.Baseline, baseline)
}

// Hold prints both measurements, and fails the benchmark if etcdplan's median is above the limit.
func (p Pair) Hold(b *testing.B, what string, limit float64) {
	b.Helper()
	b.ReportMetric(0, "ns/op") // it would count the set-up
	// Not b.Log, which is cut at ten lines.
	fmt.Printf("  %-26s %-24s baseline %-24s %.2f times; limit %.3g\n", what, p.Ours, p.Baseline, p.Ours.Median()/p.Baseline.Median(), limit)
	if p.Ours.Median() > limit {
		b.Errorf("%s: the median is %.3g, above %.3g", what, p.Ours.Median(), limit)
	}
}

// Limit prints a measurement that has no baseline, and fails the benchmark if the measurement is above the limit.
func Limit(b *testing.B, what string, value, limit float64) {
	b.Helper()
	b.ReportMetric(0, "ns/op")
	fmt.Printf("  %-26s %-24.3g limit %.3g\n", what, value, limit)
	if value > limit {
		b.Errorf("%s: %.3g is above %.3g", what, value, limit)
	}
}
