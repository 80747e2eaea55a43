package sim_test

import (
	"sync"
	"testing"

	v1 "github.com/etcdplan/etcdplan/api/v1alpha1"
)

const (
	v35 = "3.5.30"
	v36 = "3.6.17"
	v37 = "3.7.4"
)

// TestModelConforms runs the same scenarios on the model and on real etcd. No scenario has an expected result:
// after each line, both must have accepted the same calls, and must answer alike.
func TestModelConforms(t *testing.T) {
	// The scenarios mostly wait for etcd's timers, so they all run at once, whatever -parallel says.
	var running sync.WaitGroup
	for name, story := range stories {
		running.Go(func() { t.Run(name, story) })
	}
	running.Wait()
}

var stories = map[string]func(*testing.T){
	"learners": func(t *testing.T) {
		c := newTwins(t, 3, v35)
		c.call(v1.ActionAddLearner, "m4")
		c.call(v1.ActionAddLearner, "m4")
		c.call(v1.ActionAddLearner, "m5")
		c.call(v1.ActionPromote, "m4")
		c.call(v1.ActionMoveLeader, "m4")
		c.join("m4", v35)
		c.kill("m4")
		c.call(v1.ActionPromote, "m4")
		c.call(v1.ActionAddLearner, "m5")
		c.call(v1.ActionRemoveMember, "m5")
		c.call(v1.ActionRemoveMember, "m4")
	},
	"dead and hung voters": func(t *testing.T) {
		c := newTwins(t, 3, v36)
		c.call(v1.ActionMoveLeader, "m1")
		c.kill("m3")
		c.call(v1.ActionAddLearner, "m4")
		c.call(v1.ActionRemoveMember, "m2")
		c.restart(v36, "m3")
		c.hangBriefly("m3")
		c.awaitConnections()
		c.hang("m3")
		c.call(v1.ActionRemoveMember, "m2")
		c.kill("m1")
		c.restart(v36, "m1")
	},
	"upgrade": func(t *testing.T) {
		c := newTwins(t, 3, v36)
		c.restart(v37, "m1")
		c.restart(v36, "m1")
		c.restart(v37, "m1", "m2")
		c.kill("m3")
		c.rest()
		c.call(v1.ActionRemoveMember, "m3")
		c.restart(v36, "m2")
	},
	"downgrade": func(t *testing.T) {
		c := newTwins(t, 3, v37)
		c.call(v1.ActionEnableDowngrade, "3.5")
		c.kill("m3")
		c.call(v1.ActionEnableDowngrade, "3.6")
		c.rest()
		c.restart(v37, "m3")
		c.rest()
		c.restart(v36, "m1", "m2", "m3")
	},
	"cancelled downgrade": func(t *testing.T) {
		c := newTwins(t, 1, v37)
		c.call(v1.ActionEnableDowngrade, "3.6")
		c.call(v1.ActionAddLearner, "m2")
		c.join("m2", v37)
		c.rest()
		c.call(v1.ActionRemoveMember, "m2")
		c.call(v1.ActionAddLearner, "m3")
		c.join("m3", v36)
		c.rest()
		c.call(v1.ActionRemoveMember, "m3")
		c.call(v1.ActionCancelDowngrade, "")
	},
}
