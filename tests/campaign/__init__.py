"""The fault campaign, which checks the first ten promises of docs/promises.md.

A seed picks a cloud, its settings, one or two scenes and a subset of the faults. Each call goes to
one of two or three clients that share a lock registry or, where there is a version check, to one
that shares none. A call that is cancelled, times out, crashes or fails is made again, and those
tries are one *job*. A test fails if a kind is in no scene, or if a fault never strikes.

By promise, a seed fails if:

1. A call has not ended four hours after it began, though the faults have.
2. A stored value changes, vanishes or comes back, and no unfinished job asked for that; or an
   OpenNebula update replaces a template where it could merge.
3. Two resources have one name; a reboot, revert or raw call is carried out twice; or a write lands
   after its job is done.
4. A repeat sends a write while the cloud matches, or 16 tries outside an outage do not finish a
   job.
5. A call succeeds, and at no moment during it did the cloud have all that it asked for; or a list
   lacks, repeats or invents a resource.
6. A call outlasts its deadline; a retry in an outage comes over 32 s after the last; a hint is not
   obeyed; or the client hears one write refused more than 8 times.
7. At a random moment `explain()` shows no wait for a pending call, or a timeout names none.
8. A cancelled call takes any time to return, or writes afterwards; another write gets past its
   lock; a call fails without a cause of its own; `cleanup_on_failure` leaves what it created; or a
   lock, task or connection is left. A call with a clean-up gets that much longer to return.
9. A resource goes that no call was deleting, or a call that lacks a consent changes anything.
10. A thread is used other than once for the slow hash of a secret; connections pass the client's
    limit; the global random generator moves; the loop is handed an exception; or a secret shows.

A tenth of the seeds make, roll, scale and destroy a fleet, whose two bounds must hold after each
change of the server. Outages last up to 4 min. Late writes land within 12 s, or up to 5 min late if
they name a version that no namesake can have, and their call is not one to be refused. There is one
OpenNebula follower, which lags by up to 3 s.

Ordinary tests cover the file and PostgreSQL lock stores, lock misuse, TLS, a blocked loop, a stack
across clouds, and repairing a write that a stranger has undone.

The clients, aiohttp and the simulators run on a loop with its own clock and network, with seeded
latency and no TLS. So one version of the code, its libraries and Python gives one story for a seed.
"""
