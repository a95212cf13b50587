"""The OpenTofu module, called from a root module as a site would call it."""

import os

import yaml

from tests.e2e.stack.control_plane import ControlPlane
from tests.e2e.stack.kube_api import NAMESPACES, namespaced
from tests.e2e.stack.process import ROOT, STACK, run

MODULE = ROOT / "deploy/tofu"
SITE = """
terraform {
  required_providers {
    helm = { source = "registry.terraform.io/hashicorp/helm" }
  }
}

provider "helm" {
  kubernetes = { config_path = "%(kubeconfig)s" }
}

variable "dry_run" {
  type    = bool
  default = null
}

module "csi_ghost" {
  source           = "%(module)s"
  image_repository = "registry.example.com/own/csi-ghost"
  existing_secret  = "proxmox"
  dry_run          = var.dry_run
  wait             = false # There is no kubelet to start the pods.
  values = {
    dryRun     = false
    image      = { tag = "own" }
    remediator = { settings = { max_detaches = 3 } }
    monitoring = { dashboards = { enabled = true } }
  }
}
"""


def test_module_is_formatted():
    assert run(["tofu", "fmt", "-check", "-diff", MODULE], expect=None).returncode == 0


def test_tofu_installs_in_dry_run_goes_live_and_destroys(tmp_path):
    def tofu(*arguments):
        return run(["tofu", *arguments, "-no-color"], cwd=tmp_path).stdout

    def installed(resource):
        path = namespaced("csi-ghost", resource)
        items = plane.api.items(path, labelSelector="app.kubernetes.io/name=csi-ghost")
        return {item["metadata"]["name"]: item["data"] for item in items}

    def settings():
        text = installed("configmaps")["csi-ghost-remediator"]["settings.yaml"]
        return yaml.safe_load(text)["remediator"]

    with ControlPlane(tmp_path / "plane", controllers=False) as plane:
        plane.api.create(NAMESPACES, {"metadata": {"name": "csi-ghost"}})
        site = {"kubeconfig": plane.kubeconfig, "module": os.path.relpath(MODULE, tmp_path)}
        (tmp_path / "main.tf").write_text(SITE % site)
        tofu("init", f"-plugin-dir={STACK / 'plugins'}")

        tofu("apply", "-auto-approve")
        deployments = plane.api.items("/apis/apps/v1/namespaces/csi-ghost/deployments")
        images = [one["spec"]["template"]["spec"]["containers"][0]["image"] for one in deployments]
        assert images == ["registry.example.com/own/csi-ghost:own"] * 2
        assert (settings()["dry_run"], settings()["max_detaches"]) == (True, 3)
        assert "csi-ghost-occupancy-dashboard" in installed("configmaps")
        assert "No changes." in tofu("plan")
        token = installed("secrets")["csi-ghost-webhook-token"]

        tofu("apply", "-auto-approve", "-var=dry_run=false")
        assert settings()["dry_run"] is False
        assert installed("secrets")["csi-ghost-webhook-token"] == token

        tofu("destroy", "-auto-approve")
        assert installed("configmaps") == {}
