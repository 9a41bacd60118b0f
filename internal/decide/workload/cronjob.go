package workload

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/wherry-io/wherry/internal/kinds/batch"
	"github.com/wherry-io/wherry/internal/plan"
	"github.com/wherry-io/wherry/internal/reason"
	"github.com/wherry-io/wherry/internal/view"
)

// CronJobs starts a Job each time a CronJob's schedule comes due.
func CronJobs() plan.Planner {
	return plan.Planner{
		Name: "cronjob-controller",
		Reads: []plan.Read{batch.CronJob.Read(plan.Itself), batch.Job.Read(func(v view.View, change plan.Change) []view.Key {
			old, wasJob := change.Old.(*batchv1.Job)
			job, isJob := change.New.(*batchv1.Job)
			if wasJob && isJob && batch.Finished(old) == batch.Finished(job) && equality.Semantic.DeepEqual(old.OwnerReferences, job.OwnerReferences) {
				return nil
			}
			return plan.ItsController(batch.CronJob.Resource())(v, change)
		})},
		Writes: controlPermits(batch.CronJob, batch.Job.Permit(plan.Create, plan.Delete)),
		Plan:   planCronJob,
	}
}

// series is one step of a CronJob in the making.
type series struct {
	*batchv1.CronJob
	owner  owner
	now    time.Time
	status batchv1.CronJobStatus
	// active leaves out Jobs that were started by hand.
	active, succeeded, failed []*batchv1.Job
}

func planCronJob(v view.View, key view.Key, now time.Time) (p plan.Plan) {
	cron, presence := batch.CronJob.Get(v, key.Namespace, key.Name)
	if presence != view.Found {
		return p
	}
	jobs, complete := batch.Job.OwnedBy(v, cron)
	if !complete {
		p.Because(reason.Unseen{Key: batch.Job.Key(cron.Namespace, "")})
		return p
	}
	jobs = slices.DeleteFunc(jobs, func(job *batchv1.Job) bool {
		return job.Namespace != cron.Namespace || !metav1.IsControlledBy(job, cron)
	})
	s := &series{CronJob: cron, owner: ownerOf(batch.CronJob, cron), now: now, status: cron.Status}
	// The status comes first: a Job is the only other record that its time has had a run.
	if events := s.review(jobs); !equality.Semantic.DeepEqual(s.status, cron.Status) {
		p.Write(announced(s.statusWrite(s.status), events...))
	}
	if cron.DeletionTimestamp != nil {
		return p
	}
	s.trim(&p, s.succeeded, cron.Spec.SuccessfulJobsHistoryLimit)
	s.trim(&p, s.failed, cron.Spec.FailedJobsHistoryLimit)
	if ptr.Deref(cron.Spec.Suspend, false) {
		p.Because(Suspended{})
	} else {
		s.startDue(v, &p)
	}
	if len(s.active) > 0 {
		p.Because(JobsActive{Jobs: jobKeys(s.active)})
	}
	return p
}

func jobKeys(jobs []*batchv1.Job) []view.Key {
	keys := make([]view.Key, len(jobs))
	for i, job := range jobs {
		keys[i] = batch.Job.KeyOf(job)
	}
	return keys
}

func (s *series) statusWrite(status batchv1.CronJobStatus) plan.Write {
	next := *s.CronJob
	next.Status = status
	return batch.CronJob.UpdateStatus(&next)
}

func referenceTo(job view.Object) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: batchv1.SchemeGroupVersion.String(), Kind: batch.Job.Resource().Kind.Kind,
		Namespace: job.GetNamespace(), Name: job.GetName(), UID: job.GetUID(), ResourceVersion: job.GetResourceVersion(),
	}
}

// corrected is how far a clock must go back for the times that it gave to count as mistakes, as with cron(8).
// After a smaller step no run is repeated, and after a larger one the schedule does not wait for them to come again.
const corrected = 3 * time.Hour

func (s *series) mistaken(t time.Time) bool { return t.Sub(s.now) > corrected }

// advance moves a time of the status forwards only.
func (s *series) advance(known **metav1.Time, to time.Time) {
	if !s.mistaken(to) && (*known == nil || to.After((*known).Time) || s.mistaken((*known).Time)) {
		*known = new(metav1.NewTime(to))
	}
}

// review brings the status up to date with the Jobs, and returns the events that tell of it.
func (s *series) review(jobs []*batchv1.Job) (events []plan.Event) {
	unmatched := slices.Clone(s.Status.Active)
	s.status.Active = nil
	for _, job := range jobs {
		ref := referenceTo(job)
		listed := slices.IndexFunc(unmatched, func(known corev1.ObjectReference) bool { return known.UID == job.UID })
		if listed >= 0 {
			ref = unmatched[listed]
			unmatched = slices.Delete(unmatched, listed, listed+1)
		}
		// The process may have stopped between making a Job and noting it. A copy made by hand has another name.
		due, err := time.Parse(time.RFC3339, job.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
		scheduled := err == nil && job.Name == runName(s.CronJob, due)
		if scheduled {
			s.advance(&s.status.LastScheduleTime, due)
		}
		end := finalCondition(job)
		switch {
		case end == nil && (scheduled || listed >= 0):
			s.active, s.status.Active = append(s.active, job), append(s.status.Active, ref)
		case end == nil:
		case end.Type == batchv1.JobFailed:
			s.failed = append(s.failed, job)
		default:
			if s.succeeded = append(s.succeeded, job); job.Status.CompletionTime != nil {
				s.advance(&s.status.LastSuccessfulTime, job.Status.CompletionTime.Time)
			}
		}
		if end != nil && listed >= 0 {
			events = append(events, batch.CronJob.Normal(s.CronJob, "SawCompletedJob", fmt.Sprintf("Saw completed job: %s, condition: %s", job.Name, end.Type)))
		}
	}
	for _, ref := range unmatched {
		events = append(events, batch.CronJob.Normal(s.CronJob, "MissingJob", "Active job went missing: "+ref.Name))
	}
	return events
}

func (s *series) deleteJob(job *batchv1.Job) plan.Write {
	w := batch.Job.Delete(job)
	w.DeleteOptions.PropagationPolicy = new(metav1.DeletePropagationBackground)
	return s.owner.telling(w, func(name string) string { return "Deleted job " + name }, "Error deleting job: ")
}

func (s *series) trim(p *plan.Plan, finished []*batchv1.Job, limit *int32) {
	if limit == nil {
		return
	}
	finished = slices.DeleteFunc(finished, func(job *batchv1.Job) bool { return job.DeletionTimestamp != nil })
	began := func(job *batchv1.Job) time.Time {
		if at := cmp.Or(job.Status.StartTime, &job.CreationTimestamp).Time; !s.mistaken(at) {
			return at
		}
		return time.Time{}
	}
	slices.SortStableFunc(finished, func(a, b *batchv1.Job) int { return began(a).Compare(began(b)) })
	for _, job := range finished[:max(0, len(finished)-max(0, int(*limit)))] {
		p.Write(s.deleteJob(job))
	}
}

// startDue starts the latest run that has come due. Earlier ones that were missed are not made up for.
func (s *series) startDue(v view.View, p *plan.Plan) {
	timetable, fault := timetableOf(s.CronJob, s.now.Location())
	if fault != nil {
		p.Because(*fault)
		p.Record(batch.CronJob.Warning(s.CronJob, fault.Cause, fault.Message()))
		return
	}
	since := cmp.Or(s.status.LastScheduleTime, &s.CreationTimestamp).Time
	if s.mistaken(since) {
		since = s.now.Add(-time.Minute)
	}
	due, next := timetable.around(since, s.now)
	p.AgainAt(next)
	if due.IsZero() {
		if next.IsZero() {
			p.Because(ScheduleUnusable{Cause: invalidSchedule, Problem: fmt.Sprintf("the schedule %q names no day that exists", s.Spec.Schedule)})
		}
		return
	}
	job := jobOf(s.CronJob, due)
	holder, presence := batch.Job.Get(v, job.Namespace, job.Name)
	switch deadline := s.Spec.StartingDeadlineSeconds; {
	case deadline != nil && s.now.Truncate(time.Second).Sub(due) > longSeconds(*deadline):
		missed := RunMissed{Due: due, Deadline: longSeconds(*deadline)}
		p.Because(missed)
		p.Record(batch.CronJob.Warning(s.CronJob, "MissSchedule", missed.Message()))
	case presence == view.Found && metav1.IsControlledBy(holder, s.CronJob):
		// Names are by the minute, and this one has had its run.
	case presence == view.Found:
		p.Because(NameTaken{By: batch.Job.KeyOf(job)})
	case len(s.active) > 0 && s.Spec.ConcurrencyPolicy == batchv1.ForbidConcurrent:
		held := RunHeldBack{Due: due, By: jobKeys(s.active)}
		p.Because(held)
		p.Record(batch.CronJob.Normal(s.CronJob, "JobAlreadyActive", held.Message()))
	default:
		s.start(p, job, due)
	}
}

func (s *series) start(p *plan.Plan, job *batchv1.Job, due time.Time) {
	status := s.status
	if s.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent {
		for _, running := range s.active {
			p.Write(s.deleteJob(running))
		}
		status.Active = nil
	}
	create := s.owner.telling(batch.Job.Create(job), func(name string) string { return "Created job " + name }, "Error creating job: ")
	p.Write(create.Followed(func(written view.Object, err error) (then plan.Plan) {
		if then = create.Then(written, err); err == nil {
			status := status
			status.Active, status.LastScheduleTime = append(slices.Clip(status.Active), referenceTo(written)), new(metav1.NewTime(due))
			then.Write(s.statusWrite(status))
		}
		return then
	}))
}

// runName is the same for every try at one run, so that the server refuses a second.
func runName(cron *batchv1.CronJob, due time.Time) string {
	return fmt.Sprintf("%s-%d", cron.Name, due.Unix()/60)
}

// jobOf returns the Job that a CronJob makes for the run that is due at a time.
func jobOf(cron *batchv1.CronJob, due time.Time) *batchv1.Job {
	template := &cron.Spec.JobTemplate
	job := &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cron.Namespace, Name: runName(cron, due), OwnerReferences: []metav1.OwnerReference{batch.CronJob.ControllerRef(cron)},
			Labels: maps.Clone(template.Labels), Annotations: maps.Clone(template.Annotations),
		},
		Spec: template.Spec,
	}
	metav1.SetMetaDataAnnotation(&job.ObjectMeta, batchv1.CronJobScheduledTimestampAnnotation, due.Format(time.RFC3339))
	return job
}
