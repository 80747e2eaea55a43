package cure

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/etcdplan/etcdplan/internal/sleep"
)

const (
	followEvery = 250 * time.Millisecond
	// answersWithin is how long an agent may take to begin an order, or may be silent during one.
	answersWithin = 2 * time.Minute
)

// errRefused is in the error of an order for which the member was not stopped.
var errRefused = errors.New("its agent did not restart it")

// hold keeps every agent from restarting its member for anyone else, so that only one member stops at a time.
type hold struct {
	*Access
	holder string
}

func (a *Access) newHold() hold { return hold{a, rand.Text()} }

// take takes or renews the hold, and observes the cluster. If another holder has any agent, take gives the rest back.
func (h hold) take(ctx context.Context) (c Cluster, whole bool) {
	c = h.observe(ctx, Request{Holder: h.holder})
	if c.anyAgent(func(a *Agent) bool { return a.HeldBy != h.holder }) {
		h.release(ctx, c)
		return c, false
	}
	return c, true
}

// release ends the hold, even if ctx has ended. On an agent that does not answer, the hold runs out.
func (h hold) release(ctx context.Context, c Cluster) {
	h.tellAll(context.WithoutCancel(ctx), c, Request{Holder: h.holder, Release: true})
}

func (h hold) tellAll(ctx context.Context, c Cluster, request Request) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	var telling sync.WaitGroup
	for _, m := range c.where(func(m Member) bool { return m.Agent != nil }) {
		telling.Go(func() { _, _ = h.Ask(ctx, m.Peer, request) })
	}
	telling.Wait()
}

// restart gives a member's agent an order, and waits until the agent's step has ended. The step needs no caller.
func (h hold) restart(ctx context.Context, c Cluster, m Member, order Order) error {
	order.ID = rand.Text()
	for heardAt, renewedAt := time.Now(), time.Now(); ; {
		if time.Since(renewedAt) > HoldLasts/4 {
			renewedAt = time.Now()
			h.tellAll(ctx, c, Request{Holder: h.holder})
		}
		asking, cancel := context.WithTimeout(ctx, askTimeout)
		agent, err := h.Ask(asking, m.Peer, Request{Holder: h.holder, Order: &order})
		cancel()
		switch answered := err == nil && agent.Answer.ID == order.ID; {
		case answered && agent.Answer.Refused:
			return fmt.Errorf("%w: %s", errRefused, agent.Answer.Failure)
		case answered && agent.Busy:
			heardAt = time.Now()
		case answered && agent.Answer.Failure != "":
			return errors.New(agent.Answer.Failure)
		case answered:
			return nil
		case time.Since(heardAt) > answersWithin && err != nil:
			return err
		case time.Since(heardAt) > answersWithin:
			return errors.New("its agent has not taken the order up; see that agent's log")
		}
		if !sleep.For(ctx, followEvery) {
			return context.Cause(ctx)
		}
	}
}
