"""A project's nightly deployments."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from cronsim import CronSim, CronSimError
from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, WorkPoolCreate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectLimitReached, ObjectNotFound, ObjectUnsupported
from prefect.workers.process import ProcessWorker
from tzlocal import get_localzone_name

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.files import digest
from nightforge.flows import improve_agent, improve_fleet
from nightforge.flows.connection import connected
from nightforge.flows.view import night_name
from nightforge.night.fleet import Fleet
from nightforge.settings import FleetSettings, NightSettings
from nightforge.stores.project import Project, id_of
from nightforge.stores.timetable import TimetableEntry, next_run, save_timetable

PAGE = 200
OWN_SERVER = "use the server of `nightforge up`: unset PREFECT_API_URL, in your Prefect profile too."


@dataclass(frozen=True)
class SchedulePlan:
    """What to run, and when."""

    name: str
    folder: Path
    settings: NightSettings
    cron: str

    def __post_init__(self) -> None:
        try:
            if len(self.cron.split()) != 5:
                raise CronSimError("it needs five fields")
            next(CronSim(self.cron, datetime.now()))
        except (CronSimError, StopIteration) as error:
            raise BadInput(
                f'--cron {self.cron!r} never fires ({error}). For 01:00 each night, write "0 1 * * *".'
            ) from None
        if not self.name or set(self.name) & set("/%&><"):
            raise BadInput(f"--name may hold none of / % & > <, got {self.name!r}")
        if any(isinstance(value, str) and scrub(value) != value for value in vars(self.settings).values()):
            raise BadInput("An option holds a key, and Prefect would store it in clear. Write $NAME in its place.")

    @property
    def flow(self) -> Flow[..., Any]:
        return improve_fleet if isinstance(self.settings, FleetSettings) else improve_agent

    @property
    def entrypoint(self) -> str:
        """Dotted, so that it loads from an installed package."""
        return f"{self.flow.fn.__module__}.{self.flow.fn.__name__}"

    def tags(self, project: Project) -> list[str]:
        return ["nightforge", _label(project, self.parameters(project))]

    @property
    def timezone(self) -> str:
        return self.settings.timezone or get_localzone_name() or "UTC"

    def over(self, pools: Sequence[str]) -> dict[str, SchedulePlan]:
        """A plan for each pool. A fleet is split, and its caps with it, so that the parts together keep to them."""
        settings = self.settings
        if len(pools) == 1:
            return {pools[0]: self}
        if not isinstance(settings, FleetSettings):
            raise BadInput("One agent runs on one pool. Give --work-pool once, or add --agents-root.")
        fleet, plans = Fleet(self.folder, settings.only), {}
        for pool, part in zip(pools, fleet.parts(len(pools)), strict=False):
            share = len(part) / len(fleet.members)
            hourly = settings.hourly_budget and settings.hourly_budget * share
            caps = replace(settings, only=",".join(part), budget=settings.budget * share, hourly_budget=hourly)
            plans[pool] = replace(self, name=f"{self.name}-{pool}", settings=caps)
        return plans

    def parameters(self, project: Project) -> dict[str, Any]:
        """The folder from the project's root, the budget, the zone, and whatever else is not a default."""
        place = "agents_root" if isinstance(self.settings, FleetSettings) else "agent"
        given = {f.name: value for f in fields(self.settings) if (value := getattr(self.settings, f.name)) != f.default}
        folder = self.folder.relative_to(project.root).as_posix()
        return {place: folder, **given, "budget": self.settings.budget, "timezone": self.timezone}


@dataclass(frozen=True)
class Scheduled:
    """A schedule as `schedule list` shows it."""

    name: str
    deployment: str
    """As `run_deployment` takes it."""
    cron: str | None
    timezone: str | None
    next_run: datetime | None
    paused: bool
    work_pool: str | None
    parameters: Mapping[str, Any]


def _label(project: Project, parameters: Mapping[str, Any]) -> str:
    """What a deployment's runs are named and tagged by: the agent's id, or "fleet"."""
    agent = parameters.get("agent")
    return (id_of(project.root / agent) or Path(agent).name) if agent else "fleet"


def default_pool(project: Project) -> str:
    """Each project has its own, so that `nightforge up` runs that project's nights alone."""
    return f"nightforge-{digest(str(project.root))[:8]}"


@contextmanager
def schedules(project: Project, temporary: bool = True) -> Iterator[Schedules]:
    """A temporary server shares its database with `nightforge up`, so schedules can be kept while that is stopped."""
    with connected(project, temporary), get_client(sync_client=True) as client:
        store = Schedules(project, client)
        try:
            yield store
        except ObjectUnsupported:
            raise BadInput(
                "This Prefect Cloud plan has no process work pools, which schedules need to run on your machine. "
                f"Change the plan, start `nightforge run` from cron, or {OWN_SERVER}"
            ) from None
        except ObjectLimitReached:
            raise BadInput(
                "This Prefect Cloud plan allows no more deployments. Remove a schedule or another deployment, "
                f"or {OWN_SERVER}"
            ) from None
        store.refresh()


class Schedules:
    """Adds, lists and changes a project's schedules on a Prefect server."""

    def __init__(self, project: Project, client: SyncPrefectClient) -> None:
        self._project, self._client = project, client

    def add(self, plan: SchedulePlan, work_pool: str) -> Scheduled:
        """Add a schedule, or replace this project's of the same name.

        It gets no Prefect concurrency limit, whose lease a crash can hold: the agent's own lock keeps nights apart.
        """
        flow_id = self._client.create_flow(plan.flow)
        for other in self._all():
            if other.name == plan.name and self._is_ours(other) != (other.flow_id == flow_id):
                raise BadInput(f"Another project or flow has a schedule named {plan.name}. Choose one with --name.")
        cron = CronSchedule(cron=plan.cron, timezone=plan.timezone)
        deployment_id = self._client.create_deployment(
            flow_id,
            plan.name,
            schedules=[DeploymentScheduleCreate(schedule=cron)],
            parameters=plan.parameters(self._project),
            parameter_openapi_schema=plan.flow.parameters.model_dump_for_openapi(),
            description=plan.flow.description,
            entrypoint=plan.entrypoint,
            work_pool_name=self.ensure_pool(work_pool),
            job_variables={"working_dir": str(self._project.root)},
            tags=plan.tags(self._project),
            paused=False,
        )
        return self._describe(self._client.read_deployment(deployment_id))

    def listed(self) -> list[Scheduled]:
        return sorted((self._describe(d) for d in self._all() if self._is_ours(d)), key=lambda entry: entry.name)

    def refresh(self) -> None:
        """Follow what has changed on the server, where schedules are edited too and runs are planned."""
        self._copy_timetable()
        self._name_upcoming()

    def _name_upcoming(self) -> None:
        """Prefect gives a planned run a random name."""
        for deployment in filter(self._is_ours, self._all()):
            label = _label(self._project, deployment.parameters)
            planned = {"deployment_id": {"any_": [deployment.id]}, "state": {"type": {"any_": ["SCHEDULED"]}}}
            for run in self._client.read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(planned)):
                if run.expected_start_time and run.name != (name := night_name(label, run.expected_start_time)):
                    self._client.update_flow_run(run.id, name=name, tags={*run.tags, "nightforge", label})

    def _copy_timetable(self) -> None:
        timetable = [
            TimetableEntry(
                cron=entry.cron,
                timezone=entry.timezone or "UTC",
                folder=entry.parameters.get("agent") or entry.parameters.get("agents_root") or ".",
                fleet="agent" not in entry.parameters,
                only=(entry.parameters.get("only") or "").replace(",", " ").split(),
                needs_up=entry.work_pool == default_pool(self._project),
            )
            for entry in self.listed()
            if entry.cron and not entry.paused
        ]
        save_timetable(self._project, timetable)

    def pause(self, name: str, paused: bool) -> None:
        """Prefect has a switch on the deployment and one on each schedule. Its UI shows and sets the second."""
        deployment = self._client.read_deployment(self._id(name))
        if not deployment.schedules and not paused:
            raise BadInput(f"The times of {name} were deleted in Prefect. Set them again: nightforge schedule add")
        if paused:
            self._client.pause_deployment(deployment.id)  # only this drops the planned runs that are already late
        for entry in deployment.schedules:
            self._client.update_deployment_schedule(deployment.id, entry.id, active=not paused)
        self._client.resume_deployment(deployment.id)

    def remove(self, name: str) -> None:
        self._client.delete_deployment(self._id(name))

    def trigger(self, name: str) -> UUID:
        return self._client.create_flow_run_from_deployment(self._id(name)).id

    def ensure_pool(self, name: str) -> str:
        """Made through the API, since Prefect's own command fetches a template from the internet."""
        try:
            self._client.read_work_pool(name)
        except ObjectNotFound:
            template = ProcessWorker.get_default_base_job_template()
            with suppress(ObjectAlreadyExists):  # `up` and `schedule add` may both be making it
                self._client.create_work_pool(WorkPoolCreate(name=name, type="process", base_job_template=template))
        return name

    def _all(self) -> Iterator[DeploymentResponse]:
        offset = 0
        while page := self._client.read_deployments(limit=PAGE, offset=offset):
            yield from page
            offset += len(page)

    def _is_ours(self, deployment: DeploymentResponse) -> bool:
        here = (deployment.job_variables or {}).get("working_dir") == str(self._project.root)
        return here and (deployment.entrypoint or "").startswith("nightforge.")

    def _id(self, name: str) -> UUID:
        ours = {deployment.name: deployment.id for deployment in self._all() if self._is_ours(deployment)}
        if name not in ours:
            raise BadInput(f"This project has no schedule named {name}. It has: {', '.join(sorted(ours)) or 'none'}")
        return ours[name]

    def _describe(self, deployment: DeploymentResponse) -> Scheduled:
        active = [entry.schedule for entry in deployment.schedules if entry.active and not deployment.paused]
        cron = next((e.schedule for e in deployment.schedules if isinstance(e.schedule, CronSchedule)), None)
        return Scheduled(
            name=deployment.name,
            deployment=f"{self._client.read_flow(deployment.flow_id).name}/{deployment.name}",
            cron=cron.cron if cron else None,
            timezone=cron.timezone if cron else None,
            next_run=next_run(cron.cron, cron.timezone) if cron and active else None,
            paused=not active,
            work_pool=deployment.work_pool_name,
            parameters=deployment.parameters,
        )
