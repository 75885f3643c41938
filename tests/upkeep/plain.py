"""A table with Adagrad and any policies, as dicts."""

import collections

import numpy as np

import longtail as lt

LR, ACCUMULATOR = np.float32(0.5), np.float32(0.1)


class Plain:
    def __init__(self, initial, admission, eviction):
        """``initial`` maps each id to its first row."""
        self.initial, self.admission = initial, admission
        self.policies = {type(each): each for each in eviction}
        self.rows, self.counts, self.updated = {}, {}, {}
        self.bloom, self.step, self.faded = collections.Counter(), 0, 0

    @property
    def waiting(self):
        return [key for key in self.counts if key not in self.rows]

    def lookup(self, key):
        return self.rows[key][0] if key in self.rows else self.initial[key] * (self.admission is None)

    def update(self, ids, grads):
        self.step += 1
        for key, occurrences in collections.Counter(ids).items():
            count = self.counts.get(key, self.bloom[key]) + occurrences
            if key in self.rows or self.admission is None or count >= self.admission.n:
                grad = grads[[each == key for each in ids]].sum(axis=0)
                weights, accumulator = self._record(key)
                accumulator = accumulator + grad * grad
                self.rows[key] = weights - LR * grad / np.sqrt(accumulator), accumulator
            elif isinstance(self.admission, lt.BloomFilter):
                self.bloom[key] = count
                continue
            self.counts[key], self.updated[key] = count, self.step
        self._hold_cap()

    def assign(self, ids, rows):
        for key, row in zip(ids, rows, strict=True):
            self.rows[key] = row, self._record(key)[1]
            self.counts[key], self.updated[key] = self.counts.get(key, 0), self.step
        self._hold_cap()

    def remove(self, ids):
        before = len(self.rows)
        for key in ids:
            for own in (self.rows, self.counts, self.updated):
                own.pop(key, None)
        return before - len(self.rows)

    def evict(self):
        gone = []
        if expiry := self.policies.get(lt.Expiry):
            gone += [key for key, step in self.updated.items() if self.step - step > expiry.steps]
            while self.step - self.faded >= expiry.steps:
                self.faded += expiry.steps
                self.bloom = collections.Counter({key: count // 2 for key, count in self.bloom.items()})
        if small := self.policies.get(lt.SmallWeight):
            gone += [key for key, (row, _) in self.rows.items() if row @ row / 2 < small.threshold]
        return self.remove(gone)

    def _record(self, key):
        return self.rows.get(key, (self.initial[key], np.full_like(self.initial[key], ACCUMULATOR)))

    def _hold_cap(self):
        orders = {
            lt.LfuCap: lambda key: (self.counts[key], self.updated[key], key),
            lt.LruCap: lambda key: (self.updated[key], self.counts[key], key),
        }
        for kind in orders.keys() & self.policies.keys():
            cap = self.policies[kind].keys
            for ids in (list(self.rows), self.waiting):
                if len(ids) > cap:
                    self.remove(sorted(ids, key=orders[kind])[: -int(np.ceil(0.95 * cap))])
