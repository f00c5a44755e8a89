package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// comparison is one table: the same measurement of several contenders.
type comparison struct {
	name, unit string
	contenders []contender
	baseline   string        // the contender that ratios are to
	rounds     int           // each takes one sample of every contender
	warmups    int           // rounds to throw away first
	pause      time.Duration // before each sample that counts
	target     *target
}

// contender is one row.
type contender struct {
	name   string
	sample func() (float64, error)
	// A peer that fails is reported as not measured. Any other failure is the comparison's.
	peer bool
}

// target is a ceiling on one contender's ratio, or else on its median.
type target struct {
	Contender string  `json:"contender"`
	MaxRatio  float64 `json:"max_ratio,omitempty"`
	MaxMedian float64 `json:"max_median,omitempty"`
	Met       *bool   `json:"met"` // null if it could not be judged
}

type result struct {
	Suite    string  `json:"suite"`
	Name     string  `json:"name"`
	Unit     string  `json:"unit"`
	Baseline string  `json:"baseline"`
	Rounds   int     `json:"rounds"`
	Rows     []row   `json:"rows"`
	Target   *target `json:"target,omitempty"`
}

type row struct {
	Name        string   `json:"name"`
	NotMeasured string   `json:"not_measured,omitempty"` // the reason
	Summary     *summary `json:"summary,omitempty"`
	Ratio       *ratio   `json:"ratio,omitempty"`
}

type summary struct {
	Median float64 `json:"median"`
	P10    float64 `json:"p10"`
	P90    float64 `json:"p90"`
}

// ratio is of two medians, with its 95% interval.
type ratio struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

func (c comparison) run(ctx context.Context) (result, error) {
	res := result{Name: c.name, Unit: c.unit, Baseline: c.baseline, Rounds: c.rounds, Rows: make([]row, len(c.contenders))}
	base := slices.IndexFunc(c.contenders, func(who contender) bool { return who.name == c.baseline })
	if base < 0 {
		return res, fmt.Errorf("%s: the baseline %q is not a contender", c.name, c.baseline)
	}
	samples := make([][]float64, len(c.contenders))
	random := rand.New(rand.NewPCG(1, 1))
	for round := -c.warmups; round < c.rounds; round++ {
		// The kernel tears namespaces down after their process has gone. In a
		// fixed order, the same contender would always pay for another's.
		for _, i := range random.Perm(len(c.contenders)) {
			who := c.contenders[i]
			if res.Rows[i].NotMeasured != "" {
				continue
			}
			if round >= 0 {
				time.Sleep(c.pause)
			}
			value, err := who.sample()
			switch {
			case ctx.Err() != nil:
				return res, context.Cause(ctx)
			case err != nil && !who.peer:
				return res, fmt.Errorf("%s: %w", who.name, err)
			case err != nil:
				res.Rows[i].NotMeasured, samples[i] = err.Error(), nil
			case round >= 0:
				samples[i] = append(samples[i], value)
			}
		}
	}
	for i, s := range samples {
		res.Rows[i].Name = c.contenders[i].name
		if len(s) == 0 {
			continue
		}
		res.Rows[i].Summary = &summary{quantile(s, 0.5), quantile(s, 0.1), quantile(s, 0.9)}
		if len(samples[base]) > 0 && slices.Min(samples[base]) > 0 {
			res.Rows[i].Ratio = ratioOf(s, samples[base], random)
		}
	}
	if c.target != nil {
		res.Target = c.target.judge(res.Rows)
	}
	return res, nil
}

func (t target) judge(rows []row) *target {
	for _, r := range rows {
		switch {
		case r.Name != t.Contender:
		case t.MaxRatio > 0 && r.Ratio != nil:
			t.Met = new(r.Ratio.Value <= t.MaxRatio)
		case t.MaxMedian > 0 && r.Summary != nil:
			t.Met = new(r.Summary.Median <= t.MaxMedian)
		}
	}
	return &t
}

// ratioOf bootstraps the interval by whole rounds, whose samples share a load.
func ratioOf(samples, base []float64, random *rand.Rand) *ratio {
	ratios := make([]float64, 1000)
	a, b := make([]float64, len(base)), make([]float64, len(base))
	for i := range ratios {
		for j := range base {
			round := random.IntN(len(base))
			a[j], b[j] = samples[round], base[round]
		}
		ratios[i] = quantile(a, 0.5) / quantile(b, 0.5)
	}
	return &ratio{quantile(samples, 0.5) / quantile(base, 0.5), quantile(ratios, 0.025), quantile(ratios, 0.975)}
}

func quantile(samples []float64, q float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	at := q * float64(len(sorted)-1)
	below := int(at)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (at-float64(below))*(sorted[above]-sorted[below])
}
