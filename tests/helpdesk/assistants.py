from pydantic_ai import Agent, RunContext

from conversation_kit.assistants import Assistant, BillingAccount, Budget

from .models import Ticket, tickets_of

MODELS = {"fast": "openai:gpt-6-luna", "deep": "anthropic:claude-sonnet-5-5"}

agent = Agent(deps_type=Ticket)


@agent.instructions
def describe_the_ticket(ctx: RunContext[Ticket]) -> str:
    return f"You help {ctx.deps.organization} with this ticket: {ctx.deps.summary}"


@agent.tool(requires_approval=True)
def change_summary(ctx: RunContext[Ticket], summary: str) -> str:
    Ticket.objects.filter(pk=ctx.deps.pk).update(summary=summary)
    return "Changed."


class Helpdesk(Assistant):
    agent = agent
    allow_delete = False

    def get_subjects(self, user):
        return tickets_of(user)

    def get_deps(self, request):
        return request.subject

    def can_approve(self, user, call):
        return user.is_staff

    def get_billing_account(self, request):
        organization = request.subject.organization
        budget = Budget(period="month", tokens=organization.monthly_tokens)
        return BillingAccount(key=f"org-{organization.pk}", budgets=[budget])

    def get_model_choices(self, user):
        return {"fast": "Fast", "deep": "Thorough"}

    def get_language_model(self, request):
        return MODELS[request.model_choice or "fast"]
