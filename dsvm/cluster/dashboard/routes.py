"""Adds /dsvm to a running scheduler. All that relies on the dashboard's internals is here."""

import sys
from typing import Any

from distributed import Scheduler
from jinja2 import ChoiceLoader, PackageLoader
from tornado import web

from dsvm.cluster.dashboard import page
from dsvm.cluster.dashboard.fits import Board
from dsvm.cluster.dashboard.markup import environment


def add_page(scheduler: Scheduler, board: Board) -> None:
    menu: dict[str, Any] = {"pages": ["dsvm"]}
    # Importing it would load Bokeh into a scheduler that was started without a dashboard.
    if dashboard := sys.modules.get("distributed.dashboard.scheduler"):
        menu = dashboard.template_variables(scheduler)
        menu["pages"].append("dsvm")  # every page of Dask's holds this very list
    frame = PackageLoader("distributed.http")
    own = environment()
    templates = own.overlay(loader=ChoiceLoader([own.loader, frame]))  # type: ignore[list-item]

    class Page(web.RequestHandler):
        def get(self) -> None:
            name = "fits.html" if self.get_argument("bare", "") else "page.html"
            content = page.content(scheduler, board, self.get_argument("fit", ""))
            self.set_header("Cache-Control", "no-store")
            self.write(templates.get_template(name).render(**menu, **content))

    # Under any --dashboard-prefix, which the scheduler does not keep. Dask's routes come first.
    scheduler.http_application.add_application(web.Application([(r"(?:/.*)?/dsvm", Page)]))
