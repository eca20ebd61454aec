from django.urls import path

from batchyard_frontend.account import audit, groups, own, roles, users

app_name = "account"
urlpatterns = [
    path("", own.profile, name="profile"),
    path("password/", own.password, name="password"),
    path("tokens/", own.token_list, name="tokens"),
    path("tokens/<int:token_id>/revoke/", own.revoke_token, name="revoke-token"),
    path("device/", own.device_login, name="device"),
    path("secrets/", own.secret_list, name="secrets"),
    path("secrets/<str:name>/delete/", own.delete_secret, name="delete-secret"),
    path("roles/", roles.role_list, name="roles"),
    path("roles/<int:membership_id>/revoke/", roles.revoke_role, name="revoke-role"),
    path("users/", users.user_list, name="users"),
    path("users/<int:user_id>/", users.user_page, name="user"),
    path("users/<int:user_id>/command/", users.user_command, name="user-command"),
    path("groups/", groups.group_list, name="groups"),
    path("groups/<int:group_id>/", groups.group_page, name="group"),
    path("groups/<int:group_id>/delete/", groups.delete, name="delete-group"),
    path("groups/<int:group_id>/members/<int:user_id>/remove/", groups.remove_member, name="remove-member"),
    path("audit/", audit.audit_log, name="audit"),
]
