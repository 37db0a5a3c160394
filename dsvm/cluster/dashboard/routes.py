"""Adds /dsvm to a running scheduler. All that relies on the dashboard's internals is here."""

import sys
from typing import Any

from distributed import Scheduler
from jinja2 import ChoiceLoader, PackageLoader
from tornado import web

from dsvm.cluster.dashboard import page
from dsvm.cluster.dashboard.audience import Audience
from dsvm.cluster.dashboard.fits import Board
from dsvm.cluster.dashboard.markup import environment


def add_page(scheduler: Scheduler, board: Board, audience: Audience) -> None:
    menu: dict[str, Any] = {"pages": ["dsvm"]}
    # Importing it would load Bokeh into a scheduler that was started without a dashboard.
    if dashboard := sys.modules.get("distributed.dashboard.scheduler"):
        menu = dashboard.template_variables(scheduler)
        menu["pages"].append("dsvm")  # every page of Dask's holds this very list
    frame = PackageLoader("distributed.http")
    own = environment()
    templates = own.overlay(loader=ChoiceLoader([own.loader, frame]))  # type: ignore[list-item]
    applications = scheduler.http_application.applications  # only Bokeh's knows the prefix
    prefix = next((it.prefix for it in applications if hasattr(it, "prefix")), "")

    class Page(web.RequestHandler):
        async def get(self) -> None:
            if not self.request.path.startswith(prefix):  # a client's link never has it
                return self.redirect(f"{prefix}{self.request.uri}")
            name = "page.html"
            if self.get_argument("bare", ""):
                name = "fits.html"
                await audience.hold()
            content = page.content(scheduler, board, self.get_argument("fit", ""))
            self.set_header("Cache-Control", "no-store")
            self.write(templates.get_template(name).render(menu | content, closed=audience.closing))

    # Under any --dashboard-prefix. Dask's routes come first.
    scheduler.http_application.add_application(web.Application([(r"(?:/.*)?/dsvm", Page)]))
