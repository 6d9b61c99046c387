"""Request counts and injected faults. Both stand-ins take these orders, where a route of "*" matches any:

{"fail": {"route": ROUTE, "status": STATUS, "count": 1, "after": false}}    "after" does the work, then fails
{"stall": {"route": ROUTE, "seconds": 5, "count": 1}}
{"forge": {"route": ROUTE, "text": TEXT, "repeat": 1, "count": 1}}    succeed with this reply, and do no work
{"heal": true}      forget the faults that have not happened yet
{"reset": true}     zero the counts, after reporting them
"""

import asyncio
import collections
import itertools


class Faults:
    def __init__(self):
        self._counts = collections.Counter()
        self._rules = {"fail": [], "stall": [], "forge": []}

    def count(self, route):
        self._counts[route] += 1

    async def meet(self, route):
        """Wait out a stall, if one is due, and return the failure that is due, if any."""
        if stall := self._take("stall", route):
            await asyncio.sleep(stall["seconds"])
        return self._take("fail", route)

    def forged(self, route):
        """The pieces of the reply that is due in place of the true one, if any."""
        rule = self._take("forge", route)
        return rule and itertools.repeat(rule["text"].encode(), rule.get("repeat", 1))

    def obey(self, order):
        for kind, rules in self._rules.items():
            if order.get("heal"):
                rules.clear()
            if kind in order:
                rules.append({"count": 1, **order[kind]})
        reply = {"requests": dict(self._counts), "faults_pending": sum(map(len, self._rules.values()))}
        if order.get("reset"):
            self._counts.clear()
        return reply

    def _take(self, kind, route):
        for rule in self._rules[kind]:
            if rule["route"] in (route, "*"):
                rule["count"] -= 1
                if rule["count"] <= 0:
                    self._rules[kind].remove(rule)
                return rule
        return None
