"""What both packages need: errors, checks, locks, prefetching and the atomic write."""
