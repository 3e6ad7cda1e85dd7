"""The frames that start no run. They do the same on a socket and over HTTP."""

from conversation_kit import runs
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.identity import Identity

from . import decoder, own_frames
from .encoder import Frame


async def carry_out(command: decoder.Command, thread_id: str, identity: Identity) -> Frame | None:
    """Return the reply, if the command has one."""
    match command:
        case decoder.Stop(run_id):
            await runs.stop(thread_id, identity, run_id)
        case decoder.Withdraw(run_id):
            await runs.withdraw(thread_id, identity, run_id)
            return own_frames.withdrawn(run_id)
        case decoder.Promote(run_id):
            await runs.promote(thread_id, identity, run_id)
            return own_frames.promoted(run_id)
        case decoder.Read():
            unread = policy.own_threads(identity).filter(pk=thread_id, unread=True)
            await in_database_thread(unread.update, unread=False)
        case decoder.Ping():
            return own_frames.PONG
    return None
