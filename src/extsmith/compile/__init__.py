"""The compiler wrapper: flag repairs, job slots, the object cache, remote workers and the fast compile."""
