package main

import (
	"strings"
	"testing"
)

// These tests cover which values count as secret.

func TestStripFindsSecrets(t *testing.T) {
	// In each variable, « and » enclose the secret, and § stands for generated text.
	for _, variable := range []string{
		"GITHUB_TOKEN=«§»", "secret_of_app=«§»", "PGPASSWORD=«§»", "DB_PASSWD_2=«Wint3r!Rain»", "AZURE_PAT=«§»",
		"GPG_PASSPHRASE=«purple monkey dishwasher»", "PASSPHRASE_OF_KEY=«purple monkey dishwasher»",
		"AWS_SECRET=«/Ab+9xY2kkQ7zz0Pw»", "MYSQL_PWD=«Sunshine1987»", "authToken=«§»", "APIToken=«§»", "API_KEY_2=«§»",
		"SSHPASS=«Xk9#mQ2v!p»", "WECHAT_APPSECRET=«§»", "OPENAI_API_KEY_PROD=«sk-§»", "VAULT_SECRET_ID=«§»",
		"REDIS_CACHE_TOKEN=«§»", "TLS_KEY=short\r\n «§»\r\n", `TLS_KEY=-----BEGIN KEY-----\n«§»\n-----END KEY-----`,

		"URL=postgres://app:«p@§»@db/app", "SENTRY_DSN=https://«§»@example.test/4", "DB=Server=db;Password=«a b-4f9a1c»;Port=1",
		"STORAGE=AccountName=shop;AccountKey=«§»;Suffix=a", "HEADERS=Authorization: Bearer «§»",
		"METRICS_URL=https://example.test/push?db=a&token=«§»", `DOCKER_AUTH_CONFIG={"a":{"auth":"«§»"}}`,
		"NPM_PUBLISH_TOKEN=«§»", `CONF={"password":"«§»"}`, "APP_PASSWORD=«kXmPqRzTvLwN»", "APP_PASSWORD=«k9Xm.Q2/z7.ab»",
		"SECRET_KEY_PROD=«h!x3$k@9(w#z&q_2m^v+8r)p=c5n»", "apiKeyProd=«§»", "DSN=app:«Zx81kLmq0Q»@tcp(db:3306)/shop",
		`ACCOUNT={"private_key":"-----BEGIN DEMO KEY-----\n«§»\n-----END DEMO KEY-----\n","uri":"https://oauth2.example.test/a"}`,
		"SLACK_URL=https://hooks.example.test/T01/«§»",

		"KEYBOARD=§", "TOKENIZER_REVISION=§", "A_TOKEN=a1b2c3d", "PWD=§", "GIT_CONFIG_KEY_0=§", "TOKEN_FILE=§",
		"SECRET_NAME=§", "KMS_KEY_ID=§", "SSH_PUBLIC_KEY=§", "CACHE_KEY=§", "GPG_KEY=5E1F9C03B7A24D68E0C4 F7A19B3D",
		"SORT_KEY=created_at", "A_TOKEN=10000000", "DB_PASSWORD=Password", "DB_PASSWORD=password123",
		"A_KEY=/etc/Service2/api.key", `A_KEY=C:\keys\api.key`, "SSL_KEY=certs/server.key", "AWS_SECRET_REGION=us-east-1",
		"KMS_KEY=arn:aws:kms:us-east-1:1:key/§", "A_KEY=op://dev/stripe/secret-key", "A_PASSWORD=${DB_PASSWORD}",
		"A_KEY=your-openai-api-key-here", "AUTH0_DOMAIN=dev-§.example.test", "AWS_KEY_PAIR=k8s-ec2-prod-2024",
		"REPO=ssh://administrator@example.com", "URL=postgres://app:postgres123@db/app", "URL=http://host:8080/a@b.c.d.e",
		"DEPLOY_KEY=$HOME/.ssh/id_ed25519", "STATE_KEY=prod/network/terraform.tfstate", "A_PASSWORD={{ vault_db_password }}",
		"URL=postgres://shop_app1:shop_app1@db/shop", "SORT_KEY=createdAt", "clientId=§",
		"ROUTING_KEY=orders.payment.completed",
		"PATH=/opt/auth:/nix/store/§/bin",
	} {
		variable = strings.ReplaceAll(variable, "§", "5e1f9c03b7a24d68e0c4")
		_, want, _ := strings.Cut(variable, "«")
		want, _, _ = strings.Cut(want, "»")
		var got string
		for _, s := range findSecrets([]string{strings.NewReplacer("«", "", "»", "").Replace(variable)}).known() {
			got += s.value
		}
		equal(t, variable, got, want)
	}
}
