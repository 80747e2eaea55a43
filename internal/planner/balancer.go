package planner

import "time"

const leastBalancerPause = time.Minute

// BalancerPause is the time between one API server's return and the next one's stop. A load
// balancer takes a server back only after several health checks.
func (p Plan) BalancerPause() time.Duration { return max(p.Soak, leastBalancerPause) }

// backInBalancers waits until load balancers have had time to take these hosts' API servers back.
func (s *pass) backInBalancers(mv *move, hosts []*Host) verdict {
	pause := s.plan.BalancerPause()
	if mv.kind == rollingBack {
		// A long soak must not keep a bad revision running.
		pause = leastBalancerPause
	}
	for _, host := range hosts {
		// The time is the node's. One that is far ahead of ours says nothing.
		if returnedAt := host.Status.APIServer.ReturnedAt; returnedAt != nil && returnedAt.Sub(s.now) < leastBalancerPause {
			if until := returnedAt.Add(pause); s.now.Before(until) {
				return pending("the API server on %s has just returned; load balancers have until %s to take it back", host.Name, clock(until))
			}
		}
	}
	return open
}
