"""Runs meet a rate limit together. Time is simulated where there is much waiting."""

import asyncio
import random
import selectors
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentloop import Agent, Pool, RateLimitError
from agentloop.adapters import OpenAIChat, Retries
from agentloop.testing import HttpError, StreamError
from benchmarks.limiters import Concurrency, FixedWindow, SlidingWindow, TokenBucket
from tests.adapters.exchanges import Bench, ask


class Skipping(selectors.DefaultSelector):
    """Moves the clock on in place of waiting."""

    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None and self.now < 86_400, "it would wait for ever"
        self.now += timeout + 1e-9
        return []


def simulate(coroutine):
    random.seed(1)
    loop = asyncio.SelectorEventLoop(clock := Skipping())
    loop.time = lambda: clock.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(coroutine), clock.now


class Provider:
    """`refuse` takes a request's name and the time, and gives an error or nothing."""

    def __init__(self, refuse, latency=0.1):
        self.refuse, self.latency, self.requests, self.sent = refuse, latency, Counter(), []

    async def ask(self, name, after=0, **retries):
        async def attempt():
            self.requests[name] += 1
            self.sent.append((name, now := asyncio.get_running_loop().time()))
            await asyncio.sleep(0.01)
            if error := self.refuse(name, now):
                raise error
            await asyncio.sleep(self.latency)
            return "OK"

        await asyncio.sleep(after)
        return await Retries(**retries).run(attempt, lambda *_: None, self)


def limited(limiter, latency=0.1):
    def refuse(_, now):
        if wait := limiter.wait(now):
            return RateLimitError("Slow down.", retry_after=limiter.retry_after(wait))
        return None

    return Provider(refuse, latency)


async def gather(*coroutines):
    return await asyncio.gather(*coroutines, return_exceptions=True)


@pytest.mark.parametrize(
    ("limiter", "latency", "slowdown", "requests"),
    [
        (SlidingWindow(30), 0.1, 1.4, 2),
        (FixedWindow(30), 2, 1.4, 2),
        (FixedWindow(30, names=None), 0.1, 1.4, 2),
        (FixedWindow(50, 60, names=None), 2, 1.4, 2.3),
        (FixedWindow(50, 60), 2, 1.4, 3.1),
        (SlidingWindow(50, 60, names="exact"), 2, 1.4, 2),
        (TokenBucket(30, names="exact"), 0.1, 1.4, 2),
        (TokenBucket(10, burst=100), 0.1, 1.4, 2),
        (TokenBucket(30, burst=1), 0.1, 3, 2.2),
        (Concurrency(10, 30, names=None), 30, 1.4, 3.5),
        (Concurrency(10, 10), 10, 1.4, 3),
    ],
    ids=lambda value: type(value).__name__,
)
def test_all_runs_finish_under_any_kind_of_limit(limiter, latency, slowdown, requests):
    provider = limited(limiter, latency)
    answers, seconds = simulate(gather(*map(provider.ask, range(300))))
    assert answers == ["OK"] * 300
    assert seconds <= slowdown * (limiter.least(300) + latency)
    assert provider.requests.total() <= requests * 300


def test_all_runs_finish_when_most_requests_are_refused_at_random():
    provider = Provider(lambda *_: random.random() < 0.6 and RateLimitError("Busy."), latency=2)
    assert simulate(gather(*map(provider.ask, range(300))))[0] == ["OK"] * 300


def test_one_refusal_holds_back_others_and_they_soon_speed_up():
    provider = Provider(lambda _, now: now < 1 and RateLimitError("Wait.", retry_after=30))
    _, seconds = simulate(gather(provider.ask("first"), *(provider.ask(n, 5) for n in range(500))))
    assert min(when for _, when in provider.sent[1:]) >= 30 and seconds < 35


def test_nothing_is_held_back_once_the_provider_keeps_up():
    provider = Provider(lambda _, now: now < 1 and RateLimitError("Wait.", retry_after=1))
    simulate(gather(provider.ask("first"), *(provider.ask(n, 60) for n in range(100))))
    assert max(when for _, when in provider.sent) < 60.001


@pytest.mark.parametrize("wait", [None, 1, 86_400])
def test_all_runs_fail_after_a_few_requests_if_none_is_served(wait):
    provider = Provider(lambda *_: RateLimitError("No.", status=429, retry_after=wait))
    errors, seconds = simulate(gather(*map(provider.ask, range(300))))
    assert {(type(error), error.status) for error in errors} == {(RateLimitError, 429)}
    assert len(set(map(id, errors))) == 300  # each run attaches its own messages
    assert provider.requests.total() <= 306 and seconds < (200 if wait == 86_400 else 10)


def test_runs_fail_in_the_end_if_the_provider_stops_serving():
    provider = Provider(lambda name, _: name and RateLimitError("No.", retry_after=1))
    (answer, *errors), seconds = simulate(gather(*map(provider.ask, range(300))))
    assert (answer, set(map(type, errors))) == ("OK", {RateLimitError}) and seconds < 65


def test_a_request_that_is_always_refused_ends_and_fails_no_other():
    provider = Provider(lambda name, _: name == "huge" and RateLimitError("No.", retry_after=1))
    others = (provider.ask(number, number / 2) for number in range(2000))
    (error, *answers), _ = simulate(gather(provider.ask("huge"), *others))
    assert isinstance(error, RateLimitError) and set(answers) == {"OK"}
    assert max(when for name, when in provider.sent if name == "huge") < 700


def test_a_cancelled_run_gives_up_its_place():
    async def main():
        tasks = [asyncio.create_task(provider.ask(number)) for number in range(100)]
        await asyncio.sleep(2.5)
        for task in tasks[:-10]:
            task.cancel()
        return await gather(*tasks[-10:])

    provider = limited(SlidingWindow(5))
    answers, seconds = simulate(main())
    assert answers == ["OK"] * 10 and seconds < 7


def test_no_retries_means_none_even_while_others_are_served():
    provider = limited(SlidingWindow(5))
    answers, _ = simulate(gather(*(provider.ask(number, times=0) for number in range(20))))
    assert answers.count("OK") == 5 and provider.requests.total() == 20


class Heard(Exception):
    pass


async def first_wait(model):
    """The first wait that a request announces, which is not waited for."""

    class Listener(list):
        def append(self, event):
            if event.type == "retrying":
                raise Heard(event.delay)

    try:
        await ask(model, Listener())
    except Heard as heard:
        return heard.args[0]


async def test_a_limit_is_shared_between_threads_but_not_between_accounts_or_models(serve):
    fake = serve([HttpError(429, retry_after=50), "OK", "OK"])
    assert await first_wait(OpenAIChat("limited")) >= 50
    with ThreadPoolExecutor() as threads:
        assert threads.submit(asyncio.run, first_wait(OpenAIChat("limited"))).result() > 10
    assert len(fake.requests) == 1
    assert await first_wait(OpenAIChat("other")) is None
    assert await first_wait(OpenAIChat("limited", api_key="another-key")) is None


async def test_a_wait_that_is_named_inside_a_stream_is_obeyed(serve):
    said = "Rate limit reached on tokens per min. Please try again in 11.054s."
    script = [StreamError(message=said, code="rate_limit_exceeded")]
    assert 11.054 <= await first_wait(Bench("openai", True, serve).model(script, retries=3)) < 12


async def test_a_pool_limits_a_models_requests(route, serve):
    async def script(_):
        nonlocal now, most
        now += 1
        most = max(most, now)
        await asyncio.sleep(0.02)
        now -= 1
        return "OK"

    now = most = 0
    agent = Agent(Bench(route, True, serve).model(script, pool=Pool(1)))
    results = await asyncio.gather(*(agent.run("Go") for _ in range(5)))
    assert [result.output for result in results] == ["OK"] * 5 and most == 1
