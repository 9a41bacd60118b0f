package podlife

import "time"

// ClockJumped has tokens fetched anew: by the new time they may have expired, or not be valid yet.
func (m *Memory) ClockJumped(now time.Time) {
	m.jumped = now
	for volume, tokens := range m.tokens {
		if !tokens.Renew.IsZero() {
			tokens.Renew = now
			m.tokens[volume] = tokens
		}
	}
	for volume, known := range m.published {
		if !known.Renew.IsZero() {
			known.Renew = now
			m.published[volume] = known
		}
	}
}

// past is for a time that the runtime gives. One in the future is from before the clock was set
// back, and a wait that began then is counted from the jump.
func (d *decider) past(t time.Time) time.Time {
	if t.After(d.now) {
		return d.memory.jumped
	}
	return t
}
