"""A thread that is killed during a stop may stop once more as it exits, before the tracer has asked about the first."""

import os
import signal
from subprocess import PIPE

import pytest

from c2sys.linux import ptrace
from c2sys.linux.stops import Stop, classify


def next_stop(tid):
    return classify(os.waitpid(tid, ptrace.WAIT_ALL)[1])[0]


@pytest.fixture
def shell(lab):
    """A seized shell that forks once its input has ended."""
    process = lab.spawn(["sh", "-c", "echo; read line; (exit); exit"], stdin=PIPE, stdout=PIPE)
    process.stdout.readline()
    ptrace.seize(process.pid)
    ptrace.request(ptrace.INTERRUPT, process.pid)
    assert next_stop(process.pid) is Stop.INTERRUPT
    ptrace.set_options(process.pid, ptrace.OPTIONS | ptrace.TRACE_EXIT)
    process.stdin.close()
    yield process.pid
    ptrace.request(ptrace.DETACH, process.pid)


def kill_until_exit_stop(tid):
    os.kill(tid, signal.SIGKILL)
    assert next_stop(tid) is Stop.EXIT


def test_its_exit_status_is_not_taken_for_a_new_child(shell):
    ptrace.request(ptrace.CONT, shell)
    assert next_stop(shell) is Stop.CLONE
    child = ptrace.event_message(shell)
    next_stop(child)
    ptrace.request(ptrace.DETACH, child)
    kill_until_exit_stop(shell)
    with pytest.raises(ptrace.Vanished):
        ptrace.event_message(shell)


@pytest.mark.parametrize("question", [ptrace.syscall_info, ptrace.syscall_arguments])
def test_an_earlier_answer_is_not_taken_for_its_syscall(shell, question):
    ptrace.request(ptrace.SYSCALL, shell)
    assert next_stop(shell) is Stop.SYSCALL
    question(shell)
    kill_until_exit_stop(shell)
    with pytest.raises(ptrace.Vanished):
        question(shell)
